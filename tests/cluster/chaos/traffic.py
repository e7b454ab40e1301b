"""Clients that write throughout a chaos run, and record every request."""

import http.client
import io
import itertools
import random
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

from tests.cluster.chaos.clients import McpWorkspace, Sandbox, SdkWorkspace
from tests.cluster.chaos.history import Line, Request, Workspace

USERS = ("user-1", "user-2", "user-3")
_PAUSE = 0.4  # between one workspace's requests
_IMPATIENCE = 1.5  # until the next is sent beside one that hangs
_DIRECT = 0.2  # the share that skips HAProxy, which would keep them from a host that is cut off


class Traffic:
    """The clients write from the start of the block to its end."""

    def __init__(self, cluster, history, seed):
        self._cluster, self._history, self._seed = cluster, history, seed
        self._numbers, self._stopping, self._sent = itertools.count(), threading.Event(), []
        first, second, third = ((user, cluster.token(user)) for user in USERS)
        main, fork, sdk = McpWorkspace(*first), McpWorkspace(*first, "fork"), SdkWorkspace(*second)
        sandbox = Sandbox(*third, cluster.http)
        cluster.http.call(first[1], "create_snapshot", name="empty").has(name="empty")
        cluster.http.call(first[1], "restore_snapshot", name="empty", into="fork").has(workspace="fork")
        self._habits = {
            main: [main.write],
            fork: [fork.write, fork.write, fork.download],
            sdk: [sdk.write],
            sandbox: [sandbox.write],
        }
        self._chores = {main: main.keep_a_job_writing, sandbox: sandbox.extend}
        self._records = {each: Workspace() for each in self._habits}
        history.workspaces = {f"{each.user}/{each.name}": record for each, record in self._records.items()}

    def __enter__(self):
        self._pool = ThreadPoolExecutor(400)
        self._drivers = [self._pool.submit(self._drive, workspace) for workspace in self._habits]
        return self

    def __exit__(self, kind, *_):
        self._stopping.set()
        if kind is None:
            for future in (*self._drivers, *self._sent):
                future.result()
        self._pool.shutdown(wait=False)

    def do_chores(self):
        for workspace, chore in self._chores.items():
            self._request(workspace, chore, self._cluster.http)

    def owners(self):
        """Each user's host, by the latest acknowledged write."""
        writes = (
            (each.wrote, workspace.user) for workspace, record in self._records.items() for each in record.requests
        )
        return {user: self._cluster[line.host] for line, user in sorted(each for each in writes if each[0])}

    def unwritten_since(self, moment):
        """The workspaces in which no write that began after it has been acknowledged."""
        return [
            name
            for name, record in self._history.workspaces.items()
            if not any(each.wrote and each.start > moment for each in record.requests[-200:])
        ]

    def collect(self):
        """Reads each workspace's final log, and that of every copy that was kept aside."""
        aside = {each["kept_as"] for each in self._cluster.status()["aside"]}
        with self._cluster["a"].sync_client() as root:
            copies = [each for each in root.workspaces() if each.tenant in aside]
            for workspace, record in self._records.items():
                record.final = _exported(root, workspace)
                for copy in copies:  # a sandbox's gets a suffix, which frees its name
                    if (copy.user, copy.name.partition(".")[0]) == (workspace.user, workspace.name):
                        record.aside.append(_exported(root.with_tenant(copy.tenant), copy))

    def _drive(self, workspace):
        chance = random.Random(f"{self._seed} {list(self._habits).index(workspace)}")
        while not self._stopping.wait(chance.uniform(0, 2 * _PAUSE)):
            way = chance.choice(self._cluster.hosts) if chance.random() < _DIRECT else self._cluster
            sent = self._pool.submit(self._request, workspace, chance.choice(self._habits[workspace]), way.http)
            self._sent.append(sent)
            wait([sent], _IMPATIENCE)

    def _request(self, workspace, action, endpoint):
        name, start = f"{action.__name__}-{next(self._numbers)}", time.time()
        try:
            fields = action(endpoint, name)
        except ConnectionRefusedError:
            return
        except (OSError, http.client.HTTPException) as error:
            fields = {"text": repr(error), "answered": False}
        self._records[workspace].requests.append(Request(name, start, time.time(), **fields))


def _exported(root, workspace):
    archive = io.BytesIO()
    root.export_workspace(archive.write, user=workspace.user, workspace=workspace.name)
    archive.seek(0)
    with tarfile.open(fileobj=archive) as files:
        logs = [each for each in files if each.name.removeprefix("./") == "log"]
        return Line.all_in(files.extractfile(logs[0]).read().decode()) if logs else []
