"""The supervisor's only link to D-Bus: a root helper, because pystemd blocks with the GIL held."""

import errno
import os
import select
import signal
import socket
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from pystemd.dbusexc import DBusBaseError, DBusError, DBusNoSuchUnitError, DBusUnknownPropertyError
from pystemd.dbuslib import DBus, apply_signature
from pystemd.systemd1.unit_signatures import KNOWN_UNIT_SIGNATURES, signature_array

from jaild.protocol.framing import BlockingChannel, inherited_socket
from jaild.supervisor.cgroups.scope_orders import LimitSlice, Order, Outcome, Slice, StartScope, StopUnits

KNOWN_UNIT_SIGNATURES.update({b"PIDs": b"au", b"OOMPolicy": b"s", b"StopPropagatedFrom": b"as", b"Before": b"as"})
KNOWN_UNIT_SIGNATURES.update({b"CPUWeight": b"t", b"IOWeight": b"t"})

_ORDER: msgspec.msgpack.Decoder[Order] = msgspec.msgpack.Decoder(Order)
_MANAGER = (b"org.freedesktop.systemd1", b"/org/freedesktop/systemd1", b"org.freedesktop.systemd1.Manager")
_OWN_SCOPE = (_MANAGER[0], b"/org/freedesktop/systemd1/unit/init_2escope", b"org.freedesktop.DBus.Properties")
_NO_AUXILIARY_UNITS = [(ord("a"), b"(sa(sv))"), (-1, None)]


class Bus:
    """One connection to systemd."""

    def __init__(self) -> None:
        self._waiting: dict[bytes, int] = {}  # systemd's job: the socket that waits for its outcome
        self._callback = partial(self._job_removed)  # pystemd sets an attribute on it, and keeps no reference
        self._bus = DBus()
        self._bus.open()
        try:
            self._bus.match_signal(*_MANAGER, b"JobRemoved", self._callback)
            # Init must outlive the program, or the counters vanish unread. Upstream scopes take this from systemd 253.
            self._oom_policy = {"OOMPolicy": "continue"} if self._scopes_have(b"OOMPolicy") else {}
        except DBusBaseError:
            self._bus.close()
            raise

    def _scopes_have(self, name: bytes) -> bool:
        try:
            self._bus.call_method(
                *_OWN_SCOPE, b"Get", apply_signature(b"ss", [b"org.freedesktop.systemd1.Scope", name])
            )
        except DBusUnknownPropertyError:
            return False
        return True

    def fileno(self) -> int:
        if (fd := int(self._bus.get_fd())) < 0:
            raise DBusError(fd, None, "The connection was closed")
        return fd

    def follow(self) -> bool:
        """Dispatch every signal, also those that a blocking call has read. Returns False once the bus has gone."""
        try:
            while not self._bus.process().is_empty() or _readable([self.fileno()], 0):
                pass
        except DBusBaseError as error:
            for asker in self._waiting.values():
                _answer(asker, _unavailable(error))
            self._bus.close()
            return False
        return True

    def obey(self, order: Order, asker: int) -> None:
        try:
            if job := self._begin(order):
                self._waiting[job] = asker
            else:
                _answer(asker, None)
        except DBusBaseError as error:
            _answer(asker, _reason(error))

    def _begin(self, order: Order) -> Any:
        """Returns systemd's job, if the outcome must wait for one."""
        match order:
            case StartScope():
                self._start_slice(order.slice)
                return self._start(order.unit, _scope_properties(order) | self._oom_policy)
            case LimitSlice(exists=False):
                return self._start(order.unit, _total_properties(order) | {"Description": "jaild jails"})
            case LimitSlice():
                arguments = apply_signature(b"sb", [order.unit, True]) + signature_array(_total_properties(order))
                self._call(b"SetUnitProperties", arguments)
            case StopUnits():
                for unit in self._matching(order.pattern):
                    with suppress(DBusNoSuchUnitError):
                        self._call(b"StopUnit", apply_signature(b"ss", [unit, "replace"]))
        return None

    def _start_slice(self, user: Slice) -> None:
        """Its job is not awaited, since systemd starts a scope only after its slice."""
        if not os.path.isdir(user.directory):
            try:
                self._start(user.unit, _user_properties(user))
            except DBusBaseError as error:
                if error.errno != -errno.EEXIST:  # an earlier scope's order is starting it
                    raise

    def _start(self, unit: str, properties: dict[str, Any]) -> Any:
        arguments = apply_signature(b"ss", [unit, "fail"]) + signature_array(properties)
        return self._call(b"StartTransientUnit", arguments + _NO_AUXILIARY_UNITS)

    def _matching(self, pattern: str) -> list[Any]:
        if "*" not in pattern:
            return [pattern]
        return [unit for unit, *_ in self._call(b"ListUnitsByPatterns", apply_signature(b"asas", [[], [pattern]]))]

    def _call(self, method: bytes, arguments: list[Any]) -> Any:
        return self._bus.call_method(*_MANAGER, method, arguments).body

    def _job_removed(self, message: Any, error: object, userdata: object) -> None:
        message.process_reply(False)
        _, job, _, result = message.body
        if job in self._waiting:
            _answer(self._waiting.pop(job), None if result == b"done" else f"its job ended as {result.decode()!r}")


def _memory_properties(memory: int | None) -> dict[str, Any]:
    return {"MemoryMax": memory, "MemorySwapMax": 0} if memory else {}


def _total_properties(order: LimitSlice) -> dict[str, Any]:
    return {"TasksMax": order.tasks, **_memory_properties(order.memory)}


def _user_properties(user: Slice) -> dict[str, Any]:
    return {
        "Description": "jaild user",
        "CPUWeight": 100,
        "IOWeight": 100,
        "StopPropagatedFrom": user.stops_with,
        "Before": user.stops_with,
        **_memory_properties(user.memory),
    }


def _scope_properties(order: StartScope) -> dict[str, Any]:
    return {
        "Description": "jaild jail",
        "Slice": order.slice.unit,
        "PIDs": [order.pid],
        "TasksMax": order.tasks,
        "CPUQuotaPerSecUSec": order.cpu_percent * 10_000,
        "KillSignal": int(signal.SIGKILL),
        "CollectMode": "inactive-or-failed",
        # It stops with its slice, at shutdown too. systemd would announce each further unit that it names on the bus.
        "DefaultDependencies": False,
        "Before": order.slice.stops_with,
        **_memory_properties(order.memory),
    }


def _answer(asker: int, error: str | None) -> None:
    with socket.socket(fileno=asker) as sock, suppress(ConnectionError):  # it has stopped waiting
        BlockingChannel(sock).send(Outcome(error))


def _reason(error: Any) -> str:
    message = error.err_message.decode(errors="replace") if isinstance(error.err_message, bytes) else error.err_message
    return str(message or os.strerror(-error.errno)).rstrip(".")


def _unavailable(error: Any) -> str:
    return f"the system bus is not available ({_reason(error)}: {os.strerror(-error.errno)})"


def _readable(fds: list[int], milliseconds: int | None) -> list[int]:
    """Not by `select`: each order that waits for systemd holds a descriptor, so their numbers can pass 1023."""
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return [fd for fd, _ in poll.poll(milliseconds)]


def _serve(order: Order, fds: list[int], bus: Bus | None) -> Bus | None:
    asker, *pidfds = fds
    try:
        bus = bus if bus and bus.follow() else Bus()
    except DBusBaseError as error:
        _answer(asker, _unavailable(error))
        bus = None
    else:
        # systemd takes a bare pid. If the order has waited long, that number may be another process's by now.
        if _readable(pidfds, 0):
            _answer(asker, "the jail had already ended")
        else:
            bus.obey(order, asker)
    for fd in pidfds:
        os.close(fd)
    return bus


def main() -> None:
    supervisor, bus = BlockingChannel(inherited_socket()), None
    with suppress(EOFError, ConnectionError):
        while True:
            orders = supervisor.socket.fileno()
            if orders in _readable([orders, bus.fileno()] if bus else [orders], None):
                bus = _serve(*supervisor.receive_with_fds(_ORDER), bus)
            if bus and not bus.follow():
                bus = None
