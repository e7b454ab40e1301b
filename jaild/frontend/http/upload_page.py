"""The page behind an upload link. Its policy lets nothing run but its own script."""

import base64
import hashlib
import html
from importlib import resources
from string import Template

from jaild.frontend.http.links import Link
from jaild.frontend.timestamps import timestamp

_PAGE = resources.files(__package__).joinpath("upload.html").read_text("utf-8")


def _digest_of(tag: str) -> str:
    content = _PAGE.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; script-src {_digest_of('script')}; style-src {_digest_of('style')}; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def render(link: Link) -> str:
    workspace = f"the workspace {html.escape(link.workspace)}" if link.workspace else "the workspace"
    return Template(_PAGE).substitute(workspace=workspace, path=html.escape(link.path), expires=timestamp(link.expires))
