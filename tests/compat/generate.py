"""Record this release's public names and formats. Run it as root before a release, and commit the result:

    python -m tests.compat.generate

It refuses to drop a recorded name, and never replaces an archive: each stands for a format as it was first released.
"""

import sys

from jaild.cli import _manifest
from jaild.supervisor.storage import schema
from tests.compat import stored_state, surface


def main():
    facts = surface.current()
    if surface.SNAPSHOT.exists() and (lost := surface.recorded() - facts):
        sys.exit("\n".join([f"These are in {surface.SNAPSHOT}, but no longer true:", *sorted(lost)]))
    surface.SNAPSHOT.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    print(f"{len(facts)} facts in {surface.SNAPSHOT}")
    for part, archive in (
        ("state", stored_state.STATES / f"format-{schema.FORMAT}.tar.xz"),
        ("backup", stored_state.BACKUPS / f"format-{_manifest.FORMAT}.tar.xz"),
    ):
        if not archive.exists():
            stored_state.store(archive, part)
            print(f"{archive.stat().st_size} bytes in {archive}")


if __name__ == "__main__":
    main()
