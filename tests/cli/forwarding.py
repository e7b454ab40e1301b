import re
import subprocess
from contextlib import contextmanager

from tests.support import JAILD


@contextmanager
def forwarding(host, *arguments):
    """A running `jaild forward`, and the URL that it printed."""
    command = [*JAILD, "forward", "--socket", host.socket, *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield process, re.search(r"http://\S+", line)[0]
        finally:
            process.terminate()
