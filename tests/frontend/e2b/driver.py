"""Runs the scripts of sdks.py, one to a line of its input, with the packages in the folder that it is given."""

import ast
import asyncio
import contextlib
import inspect
import json
import linecache
import os
import site
import socket
import sys
import time
import traceback

_getaddrinfo = socket.getaddrinfo


def loopback_only(host, *arguments, **options):
    """Stands in for a wildcard DNS record, and for no other."""
    name = host.decode() if isinstance(host, bytes) else host
    if name != "127.0.0.1" and name.rpartition(".")[2] != "localhost":
        raise socket.gaierror(f"a test may not look up {name}")
    return _getaddrinfo("127.0.0.1", *arguments, **options)


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), f"{words!r} is not in {error!r}"
    else:
        raise AssertionError(f"no {kind} was raised")


def until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited 30 s"
        time.sleep(0.05)
    return value


async def async_until(condition):
    """Await it. The condition may return an awaitable."""
    deadline = time.monotonic() + 30
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "waited 30 s"
        await asyncio.sleep(0.05)


class Synchronous(ast.NodeTransformer):
    def visit_Await(self, node):
        return self.visit(node.value)

    def visit_comprehension(self, node):
        node.is_async = 0
        return self.generic_visit(node)

    def visit_AsyncWith(self, node):
        plain = getattr(ast, type(node).__name__.removeprefix("Async"))
        return ast.copy_location(plain(**dict(ast.iter_fields(self.generic_visit(node)))), node)

    visit_AsyncFor = visit_AsyncFunctionDef = visit_AsyncWith


def run(loop, script, sync, env, given):
    os.environ.update(env)
    import e2b
    import e2b_code_interpreter

    kind = "Sandbox" if sync else "AsyncSandbox"
    names = {"e2b": e2b, "Sandbox": getattr(e2b, kind), "Interpreter": getattr(e2b_code_interpreter, kind)}
    names |= {"SYNC": sync, "raises": raises, "until": until if sync else async_until, "result": None, **given}
    linecache.cache["script"] = (len(script), None, script.splitlines(keepends=True), "script")
    tree = Synchronous().visit(ast.parse(script)) if sync else ast.parse(script)
    if running := eval(compile(tree, "script", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        loop.run_until_complete(running)
    return names["result"]


def main():
    site.addsitedir(sys.argv[1])
    socket.getaddrinfo = loopback_only
    answers, loop = os.fdopen(os.dup(1), "w"), asyncio.new_event_loop()
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            answer = json.dumps({"result": run(loop, **json.loads(line))})
        except Exception:
            answer = json.dumps({"error": traceback.format_exc()})
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    main()
