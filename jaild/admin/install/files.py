"""The files of an install, for a given release and the operator's choices."""

import pwd
from collections.abc import Collection
from pathlib import Path

from jaild import locations
from jaild.admin.install import access, http, layout
from jaild.admin.install.changes import Content
from jaild.errors import JaildError, quote
from jaild.policy.config import load_config


def chosen(
    grant: Collection[str],
    revoke: Collection[str],
    bind: str | None,
    issuer: str | None = None,
    e2b: bool | None = None,
    domain: str | None = None,
) -> dict[Path, Content]:
    """What the flags and jaild.toml decide. Refuses a bad one, and changes nothing. An empty issuer is none."""
    listed = access.listed()
    for name in grant:
        try:
            pwd.getpwnam(name)
        except KeyError:
            raise JaildError("not_found", f"There is no account {quote(name)}. Create it with useradd first.") from None
    for name in revoke:
        if name not in listed or name in grant:
            cure = "If it is in the group jaild, take it out with `gpasswd -d ACCOUNT jaild`."
            raise JaildError("not_found", f"{quote(name)} is not in {layout.ACCOUNTS}, or is also in --for. {cure}")
    files: dict[Path, Content] = {layout.ACCOUNTS: access.listing({*listed, *grant} - {*revoke}).encode()}
    if bind is not None:
        files[layout.HTTP_DROP_IN] = http.drop_in(bind).encode()
    served = bind is not None or layout.HTTP_DROP_IN.exists()
    if issuer and not served:
        raise JaildError("invalid_argument", "--oauth-issuer is for the HTTP service. Add --http ADDR:PORT.")
    if issuer is not None:
        files[layout.OAUTH_DROP_IN] = http.oauth_drop_in(issuer).encode() if issuer else None
    files |= http.e2b_drop_ins(e2b, domain, served)
    files[layout.STATE_DROP_IN] = state_drop_in(Path(load_config().state_dir))
    return files


def state_drop_in(state: Path) -> bytes | None:
    """The unit makes everything read-only but the default state directory."""
    if state == Path(locations.STATE):
        return None
    if not str(state).isprintable() or set(str(state)) & set("\"'\\% "):
        raise JaildError("invalid_config", f"{locations.CONFIG}: choose a state_dir without spaces, quotes, \\ or %.")
    if any(state.resolve().is_relative_to(folder) for folder in locations.HIDDEN_FROM_THE_SERVICE):
        hidden = ", ".join(locations.HIDDEN_FROM_THE_SERVICE)
        raise JaildError("invalid_config", f"{locations.CONFIG}: the service cannot see {hidden}. Move state_dir.")
    lines = ["# Written by `jaild install`, for the state_dir in jaild.toml.", "[Unit]", f"RequiresMountsFor={state}"]
    lines += ["[Service]", f"ExecStartPre=+mkdir -p -m 700 {state}", f"ReadWritePaths=-{state}", ""]
    return "\n".join(lines).encode()


def shipped(release: Path) -> dict[Path, Content]:
    source = Path(locations.UNITS)
    files: dict[Path, Content] = {layout.UNIT_DIRECTORY / unit: (source / unit).read_bytes() for unit in layout.UNITS}
    files[layout.SYSUSERS] = (source / "jaild.sysusers").read_bytes()
    files[layout.CURRENT] = release
    # A regular file there is some other installer's.
    return files | {link: target for link, target in layout.COMMANDS.items() if link.is_symlink() or not link.exists()}
