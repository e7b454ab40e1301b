"""file_link. It imports no HTTP library, so that listing the tools stays quick."""

from jaild.frontend.http.link_target import size_of
from jaild.frontend.mcp.tool import Invocation, Outcome, Parameter, Tool, fields
from jaild.frontend.timestamps import timestamp


async def _file_link(call: Invocation) -> Outcome:
    path, upload = call.arguments["filepath"], call.arguments.get("upload", False)
    await size_of(call.client, call.user, path, may_be_new=upload)
    url, expires = await call.request.state.issue_link(call.user, call.workspace, path, upload)
    return Outcome({"url": url, "expires": timestamp(expires)})


FILE_LINK = Tool(
    "file_link",
    "Link to a file (HTTP only)",
    "Make a short-lived link with which a person downloads one workspace file of any size in a browser, or with "
    "`upload` sends one to that path. Give them the URL exactly as it is. Anyone who has it can use it until it "
    "expires.",
    {
        "filepath": Parameter("string", "A path in the workspace.", required=True),
        "upload": Parameter("boolean", "Let the person create or replace the file instead of downloading it."),
    },
    _file_link,
    output=fields(url="string", expires="string"),
)
