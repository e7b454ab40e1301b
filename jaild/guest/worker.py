"""The file worker: a session's long-lived jail that serves the file tools, and runs no guest code."""

import msgspec

from jaild.errors import JaildError, quote
from jaild.guest import files, images, listing, nearest
from jaild.guest.changes import Tracker
from jaild.guest.downloads import Downloads
from jaild.guest.paths import Location, explained
from jaild.guest.reading import Reader
from jaild.protocol import files as messages
from jaild.protocol.envelope import Refusal
from jaild.protocol.framing import BlockingChannel

_Request = messages.Reading | messages.Writing | messages.ListChanges
_REQUEST: msgspec.msgpack.Decoder[_Request] = msgspec.msgpack.Decoder(_Request)


def main(control: BlockingChannel, home: str, fanotify: int) -> None:
    tracker = Tracker(home, fanotify)
    worker = _Worker(home, tracker)
    while True:
        tracker.follow_until_readable(control.socket.fileno())
        request = control.receive(_REQUEST)
        try:
            answer = messages.Answer(msgspec.msgpack.encode(worker.answer(request)))
        except JaildError as error:
            answer = messages.Answer(refusal=Refusal(error.code, error.message))
        control.send(answer)


class _Worker:
    def __init__(self, home: str, tracker: Tracker) -> None:
        self._home, self._tracker = home, tracker
        self._reader, self._writer, self._downloads = Reader(home), files.Writer(home), Downloads(home)

    def answer(self, request: _Request) -> object:
        path = getattr(request, "path", None) or getattr(request, "directory", ".")
        with explained(path):
            try:
                return self._serve(request)
            except FileNotFoundError:
                if meant := nearest.path(Location(self._home, path, reading=True)):
                    message = f"{quote(path)} does not exist. Did you mean {quote(meant)}?"
                    raise JaildError("not_found", message) from None
                raise

    def _serve(self, request: _Request) -> object:
        match request:
            case messages.ListChanges():
                return self._tracker.changes(request)
            case messages.ReadFile():
                return self._reader.read(request)
            case messages.WriteFile():
                return self._writer.write(request)
            case messages.ListFiles():
                return listing.list_files(self._home, request)
            case messages.EditFile():
                return files.edit(self._home, request)
            case messages.ReadImage():
                return images.read(self._home, request)
            case messages.Hold() if request.path is not None:
                return self._downloads.begin(request.name, request.path)
            case messages.Hold():
                self._writer.expect(request.name)
            case messages.ReadHeld():
                return self._downloads.read(request)
            case messages.SumHeld():
                return self._downloads.sum(request)
            case messages.Release():
                self._downloads.release(request.name)
                self._writer.abandon(request.name)
            case messages.MakeDirectory():
                with Location(self._home, request.path).directory(create=True):
                    pass
        return None
