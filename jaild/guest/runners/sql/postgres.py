"""PostgreSQL, through psycopg2 and the relay."""

import json
import os
import site
import socket
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from .database import Database, Failure
from .postgres_statements import postgres_words, split_postgres
from .statements import Statement
from .table import print_table

sys.path += site.getsitepackages()  # the distribution's, which -S left out; never the workspace's
try:
    import psycopg2
    from psycopg2 import extensions
except ImportError:
    sys.exit("Error: PostgreSQL's driver is missing. Ask the operator to run `jaild toolchain install sql`.")


class Postgres(Database):
    def __init__(self, settings: str, timeout: float) -> None:
        # libpq's ~/.pgpass and ~/.postgresql must not connect the password with the workspace.
        os.environ["HOME"] = "/nonexistent"
        extensions.string_types.clear()  # values stay in the server's own spelling
        parameters = {"connect_timeout": "15", "fallback_application_name": "jaild"} | json.loads(settings)
        self._relay = parameters["hostaddr"], int(parameters["port"])
        try:
            self._connection = psycopg2.connect(**parameters, client_encoding="utf8", gssencmode="disable")
            self._connection.autocommit = True
            self._connection.notices = deque(maxlen=1000)
            self._end_queries_with_the_call(timeout)
        except psycopg2.Error as error:
            # libpq names the relay's address in the jail, which would only mislead.
            reason = " ".join(str(error).replace(parameters["hostaddr"], parameters["host"]).split())
            raise Failure(f"{reason}\nThe operator should check the server, and sql.url in the policy.") from None

    def _end_queries_with_the_call(self, timeout: float) -> None:
        self._connection.cancel()  # the relay keeps this request, and delivers it if the jail is killed
        # Should the relay die too, the server gives up by itself.
        cursor = self._connection.cursor()
        cursor.execute(
            "SELECT set_config(name, %s, false) FROM pg_settings"
            " WHERE name = 'statement_timeout' AND setting::bigint NOT BETWEEN 1 AND %s",
            [str(limit := min(int(timeout * 1000) + 1000, 2**31 - 1)), limit],
        )
        with suppress(psycopg2.Error):  # new in version 14, and not on every platform
            cursor.execute("SET client_connection_check_interval = 1000")

    def split(self, script: str) -> Iterator[Statement]:
        return split_postgres(script)

    def run(self, statement: Statement) -> None:
        if "\0" in statement.text:
            raise Failure("the statement holds a NUL character")
        if statement.text.startswith("\\"):
            raise Failure("psql's backslash commands don't work here; query information_schema instead")
        cursor = self._connection.cursor()
        try:
            if _copies_through_client(statement.text):
                cursor.copy_expert(statement.text, _Streams())
                return
            cursor.execute(statement.text)
            if cursor.description is None:
                print(cursor.statusmessage)
            else:
                print_table([column.name for column in cursor.description], cursor)
        except (psycopg2.Error, UnicodeError) as error:
            raise Failure(str(error).strip()) from None
        finally:
            while self._connection.notices:
                print(self._connection.notices.popleft(), end="", file=sys.stderr)

    def in_transaction(self) -> bool:
        status = self._connection.get_transaction_status()
        return status in (extensions.TRANSACTION_STATUS_INTRANS, extensions.TRANSACTION_STATUS_INERROR)

    def close(self) -> None:
        self._connection.close()
        with suppress(OSError), socket.create_connection(self._relay, timeout=1) as relay:
            relay.shutdown(socket.SHUT_WR)  # withdraws the cancel request
            relay.recv(1)


class _Streams:
    """The call's stdin and stdout, as the one file that the driver's COPY takes."""

    def read(self, size: int) -> bytes:
        return sys.stdin.buffer.read(size)

    def readline(self, size: int = -1) -> bytes:
        return sys.stdin.buffer.readline(size)

    def write(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)


def _copies_through_client(text: str) -> bool:
    return text[:4].lower() == "copy" and not {"stdin", "stdout"}.isdisjoint(postgres_words(text))
