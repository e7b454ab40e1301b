"""The file behind a link, checked when the link is made and again when it is opened."""

from jaild.client import Client
from jaild.errors import JaildError


async def size_of(client: Client, user: str | None, path: str, *, may_be_new: bool) -> int:
    """Also has the file worker refuse a path that leads outside the workspace, or to anything but a file."""
    try:
        return (await client.read_file(path, user=user, length=0)).size
    except JaildError as error:
        if may_be_new and error.code == "not_found":
            return 0
        raise
