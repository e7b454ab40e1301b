"""write_file, read_file, list_files and edit_file."""

import base64

from jaild.errors import JaildError, quote
from jaild.frontend.mcp import images, pages
from jaild.frontend.mcp.tool import Invocation, Outcome, Parameter, Tool, fields
from jaild.frontend.timestamps import timestamp
from jaild.protocol.files import MAX_READ

_ENCODINGS = ("utf-8", "base64")
_FILEPATH = Parameter("string", "A path in the workspace.", required=True)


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
    return Outcome({"filepath": written.path, "bytes": written.bytes, "notes": written.notes})


async def _read_file(call: Invocation) -> Outcome:
    given = call.arguments
    file = await call.client.read_file(
        given["filepath"],
        user=call.user,
        offset=given.get("offset", 0),
        length=min(given.get("length", pages.DEFAULT_LENGTH), MAX_READ),
        line=given.get("line"),
        lines=given.get("lines"),
    )
    if "encoding" not in given and not file.offset and images.looks_like_image(file.data):
        try:
            return await _show_image(call, file.size)
        except JaildError as error:
            file.notes.append(f"{error.message} These are its bytes.")
    return Outcome(pages.page(file, as_base64=given.get("encoding") == "base64", by_default="length" not in given))


async def _show_image(call: Invocation, size: int) -> Outcome:
    path = call.arguments["filepath"]
    image = await call.client.read_image(path, user=call.user)
    result = {"content": "", "encoding": "image", "size": size, "truncated": False, "nextOffset": None}
    shown = {"mimeType": image.mime_type, "width": image.width, "height": image.height}
    remarks = {"nextLine": None, "notes": images.notes_on(image, path)}
    return Outcome(result | shown | remarks, images=[(image.data, image.mime_type)])


async def _list_files(call: Invocation) -> Outcome:
    given = call.arguments
    listing = await call.client.list_files(
        given.get("directory") or ".",
        user=call.user,
        recursive=given.get("recursive", False),
        cursor=given.get("cursor"),
        max_text=pages.MAX_TEXT,
    )
    entries = [
        {"path": e.path, "type": e.type, "size": e.size, "modified": timestamp(e.modified), "mode": f"{e.mode:04o}"}
        for e in listing.entries
    ]
    notes = []
    if listing.unlisted:
        closed = ", ".join(quote(path, 100) for path in listing.unlisted[:5]) + " and more" * (
            len(listing.unlisted) > 5
        )
        notes.append(f"Closed by permissions or too deep, so not entered: {closed}. Use chmod, or list one directly.")
    if listing.only_caches_remain:
        notes.append("That is all of the project's own. Later pages hold only .git, dependencies and build caches.")
    return Outcome({"files": entries, "nextCursor": listing.next_cursor, "notes": notes})


async def _edit_file(call: Invocation) -> Outcome:
    given = call.arguments
    count = await call.client.edit_file(
        given["filepath"],
        given["old_text"],
        given["new_text"],
        user=call.user,
        replace_all=given.get("replace_all", False),
    )
    return Outcome({"replacements": int(count), "line": count.line, "snippet": count.snippet, "notes": count.notes})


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
        output=fields(filepath="string", bytes="integer", notes="array"),
    ),
    Tool(
        "read_file",
        "Read a file",
        "Read a workspace file, or a call's saved output under /output. Text comes as text, other bytes as base64, "
        "and a PNG, JPEG, GIF or WebP as an image. If `truncated`, go on from `nextLine` or `nextOffset`. To search "
        "a large file, grep it with run_shell_command.",
        {
            "filepath": _FILEPATH,
            "line": Parameter("integer", "The line to start at, from 1.", minimum=1),
            "lines": Parameter("integer", "How many lines to read.", minimum=1),
            "offset": Parameter("integer", "Or the byte to start at.", minimum=0, maximum=1 << 53),
            "length": Parameter("integer", "The most bytes to read. Default: 32 KiB; up to 2 MiB.", minimum=1),
            "encoding": Parameter("string", "base64 gives the raw bytes, even of an image.", choices=_ENCODINGS),
        },
        _read_file,
        output=None,
        large=True,
        read_only=True,
    ),
    Tool(
        "list_files",
        "List files",
        "List a directory of the workspace, with each entry's type, size and time. Paths are from the workspace's "
        "root. If `nextCursor` is not null, pass it as `cursor` for the next page.",
        {
            "directory": Parameter("string", "Default: the workspace's root."),
            "recursive": Parameter("boolean", "Include all below it; .git, dependencies and caches come last."),
            "cursor": Parameter("string", "The last page's nextCursor."),
        },
        _list_files,
        output=fields(files="array", nextCursor="string|null", notes="array"),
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
        output=fields(replacements="integer", line="integer", snippet="string", notes="array"),
    ),
)
