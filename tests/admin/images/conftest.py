import pytest

from tests.images import Store


class CheckedStore(Store):
    def refuses(self, words, *arguments, **options):
        """And leaves the store as it was."""
        before = self.contents()
        done = self.cli(*arguments, **options)
        assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr, done.stderr
        assert self.contents() == before
        return done.stderr

    def succeeds(self, *arguments, **options):
        done = self.cli(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def contents(self):
        return sorted(str(path.relative_to(self.path)) for path in self.path.glob("*/*"))


@pytest.fixture
def store(tmp_path):
    return CheckedStore(tmp_path)
