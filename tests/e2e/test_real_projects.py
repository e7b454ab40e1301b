"""A coding agent's day, through MCP alone and with real packages."""

import re

from tests.e2e.packages import host_with_npm_registry, host_with_pip_index
from tests.support import until

NEW_TEST = """from cachetools import LRUCache

def test_room():
    cache = LRUCache(3)
    cache["a"] = 1
    assert cache.room == 2
"""
PROPERTY = '    @property\n    def maxsize(self):\n        """The maximum size of the cache."""\n'
NEW_PROPERTY = "    @property\n    def room(self):\n        return self.maxsize - self.currsize\n\n"

APP = {
    "package.json": '{ "type": "module", "scripts": { "build": "vite build", "dev": "vite" } }',
    "index.html": '<!doctype html><h1></h1><script type="module" src="/src/main.ts"></script>',
    "src/main.ts": 'import { greet } from "./greet";\ndocument.querySelector("h1")!.textContent = greet("Zoë");\n',
    "src/greet.ts": "export const greet = (name: string): string => `Hello, ${name}`;\n",
}


def test_an_sdist_gets_a_virtual_environment_a_failing_test_and_the_edit_that_passes_it():
    with host_with_pip_index("cachetools==5.5.2", "pytest==8.4.2", "setuptools==80.9.0", "wheel==0.45.1") as host:
        mcp = host.mcp()

        def sh(command, directory="cachetools-5.5.2"):
            return mcp.sh(command, working_directory=directory, timeout_seconds=140)

        sh("pip download --no-binary cachetools cachetools && tar xf cachetools-*.tar.gz", ".").has(status="ok")
        made = sh("python -m venv .venv && .venv/bin/pip install -e . pytest").has(status="ok", notes=[])
        assert not [path for path in made["filesChanged"] if "site-packages" in path]
        mcp.write("cachetools-5.5.2/tests/test_room.py", NEW_TEST)
        failed = sh("source .venv/bin/activate && pytest -q").has(status="error", notes=[])
        assert "no attribute 'room'" in failed["stdout"]
        [others] = re.findall(r"1 failed, (\d+) passed", failed["stdout"])
        source = "cachetools-5.5.2/src/cachetools/__init__.py"
        mcp.call("edit_file", filepath=source, old_text=PROPERTY, new_text=NEW_PROPERTY + PROPERTY).has(replacements=1)
        passed = sh("source .venv/bin/activate && pytest -q").has(status="ok", notes=[], filesChanged=[])
        assert f"{int(others) + 1} passed" in passed["stdout"]


def test_a_vite_app_is_built_served_fetched_and_edited_while_it_is_served(tmp_path):
    with host_with_npm_registry(tmp_path, "vite@6.4.1") as host:
        mcp = host.mcp()

        def serve(command, port):
            job = mcp.call("start_job", command=command, ports=[port], wait_for="Local", wait_seconds=50)
            job.has(status="running")

        def fetch(address):
            return mcp.sh(f"curl -fsS localhost:{address}").has(status="ok")["stdout"]

        for path, content in APP.items():
            mcp.write(path, content)
        built = mcp.sh("npm install -D vite && npm run build", timeout_seconds=140).has(status="ok", notes=[])
        assert "dist/index.html" in built["filesChanged"]
        serve("vite preview", 4173)
        [bundle] = re.findall(r'src="(/assets/[^"]+)"', fetch("4173"))
        assert "Zoë" in fetch(f"4173{bundle}")

        serve("npm run dev", 5173)
        assert "(name) => `Hello" in fetch("5173/src/greet.ts")
        mcp.call("edit_file", filepath="src/greet.ts", old_text="Hello", new_text="Howdy").has(replacements=1)
        until(lambda: "Howdy" in fetch("5173/src/greet.ts"), "vite to see the edit")
