"""The other ways to run a command that the benchmark compares with. Each takes argv and returns stdout."""

import contextlib
import importlib.util
import shutil
import subprocess
import tempfile
import venv

from jaild import locations

_ENV = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8", "OPENBLAS_NUM_THREADS": "2"}
_READABLE = ("/usr", "/bin", "/lib", "/lib64", "/etc")


def python_with_stack(code):
    """The argv that runs `code` with the very libraries that a jail has."""
    return [
        "/usr/bin/python3",
        "-S",
        "-c",
        f"import sys; sys.path.append('{locations.toolchain('python')}/site'); {code}",
    ]


@contextlib.contextmanager
def clean_python():
    """Peers that take Python code. They skip the host's packages, whose .pth files can double the time to start."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        argv = [f"{folder}/bin/python", "-c"]
        yield {
            "bare": lambda code: bare([*argv, code]),
            "bubblewrap": lambda code: bubblewrap([*argv, code], shown=[folder]),
        }


def bare(argv, cwd="/"):
    return subprocess.run(argv, env=_ENV, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout


def bubblewrap(argv, shown=()):
    flags = "--unshare-all --die-with-parent --new-session --ro-bind /usr /usr --ro-bind /etc /etc"
    flags += " --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64"
    flags += " --proc /proc --dev /dev --tmpfs /tmp"
    return bare(
        ["/usr/bin/bwrap", *flags.split(), *(word for path in shown for word in ("--ro-bind", path, path)), *argv]
    )


def nsjail(argv):
    binds = [word for path in (*_READABLE, "/dev/null", "/dev/urandom") for word in ("-R", path)]
    return bare([shutil.which("nsjail"), "-Mo", "-Q", "--disable_rlimits", "-T", "/tmp", *binds, "--", *argv])


def sandlock(argv):
    from sandlock import Sandbox

    return Sandbox(fs_readable=[*_READABLE, "/proc", "/dev"]).run(list(argv)).stdout


def installed():
    found = {"bare": bare, "bubblewrap": bubblewrap}
    if shutil.which("nsjail"):
        found["nsjail"] = nsjail
    if importlib.util.find_spec("sandlock"):
        found["sandlock"] = sandlock
    return found
