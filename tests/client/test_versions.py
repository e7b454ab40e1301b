import re

from jaild.client import versions


def test_a_distributions_version_is_cut_down_to_upstreams():
    packaged = ["1:1.96.0+dfsg1-1~deb12u2", "4.2.2.20221110-2", "1.14.0.dfsg-2", "20.20.2-1vendor1"]
    assert list(map(versions.upstream, packaged)) == ["1.96.0", "4.2.2", "1.14.0", "20.20.2"]


async def test_a_language_is_listed_with_the_version_that_runs(client, user):
    listed = {language.name: language for language in await client.languages()}
    running = (await client.run("echo $BASH_VERSION", user=user)).stdout.text
    assert re.fullmatch(r"\d+(\.\d+)+", listed["bash"].version) and running.startswith(listed["bash"].version)
    assert all(language.version is None for language in listed.values() if not language.available)
    assert not hasattr(listed["bash"], "version_of")  # the tool shows every field
