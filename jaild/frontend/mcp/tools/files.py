"""write_file, read_file, list_files and edit_file."""

import base64
import codecs

from jaild.errors import JaildError
from jaild.frontend.mcp.images import looks_like_image
from jaild.frontend.mcp.tool import Invocation, Json, Outcome, Parameter, Tool, fields
from jaild.frontend.timestamps import timestamp
from jaild.protocol.files import MAX_READ

_DEFAULT_LENGTH = 64 << 10
_ENCODINGS = ("utf-8", "base64")
_FILEPATH = Parameter("string", "Relative to the workspace, or absolute inside it.", required=True)


async def _write_file(call: Invocation) -> Outcome:
    given = call.arguments
    content = given["content"]
    if given.get("encoding") == "base64":
        try:
            content = base64.b64decode("".join(content.split()), validate=True)
        except ValueError:
            message = "content is not valid base64. Correct it, or leave encoding out to write it as text."
            raise JaildError("invalid_argument", message) from None
    written = await call.client.write_file(
        given["filepath"], content, user=call.user, append=given.get("append", False)
    )
    return Outcome({"filepath": written.path, "bytes": written.bytes})


async def _read_file(call: Invocation) -> Outcome:
    given = call.arguments
    offset, length = given.get("offset", 0), min(given.get("length", _DEFAULT_LENGTH), MAX_READ)
    file = await call.client.read_file(given["filepath"], user=call.user, offset=offset, length=length)
    remarks: Json = {}
    if "encoding" not in given and not offset and looks_like_image(file.data):
        try:
            return await _show_image(call, file.size)
        except JaildError as error:
            remarks["notes"] = [f"{error.message} These are its bytes."]
    text = None if given.get("encoding") == "base64" else _as_text(file.data, offset + len(file.data) >= file.size)
    content, used = text or (base64.b64encode(file.data).decode(), len(file.data))
    truncated = offset + used < file.size
    return Outcome(
        {
            "content": content,
            "encoding": "utf-8" if text else "base64",
            "size": file.size,
            "truncated": truncated,
            "nextOffset": offset + used if truncated else None,
        }
        | remarks
    )


async def _show_image(call: Invocation, size: int) -> Outcome:
    image = await call.client.read_image(call.arguments["filepath"], user=call.user)
    result = {"content": "", "encoding": "image", "size": size, "truncated": False, "nextOffset": None}
    shown = {"mimeType": image.mime_type, "width": image.width, "height": image.height}
    return Outcome(result | shown, images=[(image.data, image.mime_type)])


def _as_text(data: bytes, is_last: bool) -> tuple[str, int] | None:
    """The text and the bytes that it used. A character cut by the page's end is left for the next page."""
    try:
        text, used = codecs.utf_8_decode(data, "strict", is_last)
    except UnicodeDecodeError:
        return None
    return (text, used) if used or not data else None


async def _list_files(call: Invocation) -> Outcome:
    given = call.arguments
    listing = await call.client.list_files(
        given.get("directory") or ".",
        user=call.user,
        recursive=given.get("recursive", False),
        cursor=given.get("cursor"),
    )
    entries = [
        {"path": e.path, "type": e.type, "size": e.size, "modified": timestamp(e.modified), "mode": f"{e.mode:04o}"}
        for e in listing.entries
    ]
    return Outcome({"files": entries, "nextCursor": listing.next_cursor})


async def _edit_file(call: Invocation) -> Outcome:
    given = call.arguments
    count = await call.client.edit_file(
        given["filepath"],
        given["old_text"],
        given["new_text"],
        user=call.user,
        replace_all=given.get("replace_all", False),
    )
    return Outcome({"replacements": count})


TOOLS = (
    Tool(
        "write_file",
        "Write a file",
        "Create or replace a file in the persistent workspace, with exactly the content given. Parent directories "
        "are created. One call takes up to 8 MiB: send more with `append`. To change part of a file, use edit_file.",
        {
            "filepath": _FILEPATH,
            "content": Parameter("string", "The text, or base64 for binary data.", required=True),
            "encoding": Parameter("string", "How `content` is encoded. Default: utf-8.", choices=_ENCODINGS),
            "append": Parameter("boolean", "Add to the end of the file instead of replacing it."),
        },
        _write_file,
        output=fields(filepath="string", bytes="integer"),
    ),
    Tool(
        "read_file",
        "Read a file",
        "Read a workspace file, or a call's saved output under /output. Text comes as text, other bytes as base64, "
        "and a PNG or JPEG as an image that you can see. When `truncated` is true, call again with `offset` set to "
        "`nextOffset`; to search a large file, grep it with run_shell_command instead.",
        {
            "filepath": _FILEPATH,
            "offset": Parameter("integer", "The byte to start at. Default: 0.", minimum=0, maximum=1 << 53),
            "length": Parameter("integer", "How many bytes to read. Default: 64 KiB; at most 2 MiB.", minimum=1),
            "encoding": Parameter("string", "base64 gives the raw bytes, even of an image.", choices=_ENCODINGS),
        },
        _read_file,
        output=None,
        read_only=True,
    ),
    Tool(
        "list_files",
        "List files",
        "List a directory of the workspace, with each entry's type, size and time. Paths are from the workspace's "
        "root. A page holds up to 1000 entries; when `nextCursor` is not null, pass it as `cursor` for the next.",
        {
            "directory": Parameter("string", "Default: the workspace's root."),
            "recursive": Parameter("boolean", "Include everything below it. Links are not followed."),
            "cursor": Parameter("string", "The last page's nextCursor."),
        },
        _list_files,
        output=fields(files="array", nextCursor="string|null"),
        read_only=True,
    ),
    Tool(
        "edit_file",
        "Edit a file",
        "Replace exact text in a workspace file, leaving the rest as it is. `old_text` must match in one place: "
        "include enough of the lines around it, or set `replace_all`.",
        {
            "filepath": _FILEPATH,
            "old_text": Parameter("string", "The text to find, with its white space. Not a pattern.", required=True),
            "new_text": Parameter("string", "What replaces it; empty deletes it.", required=True),
            "replace_all": Parameter("boolean", "Replace every match."),
        },
        _edit_file,
        output=fields(replacements="integer"),
    ),
)
