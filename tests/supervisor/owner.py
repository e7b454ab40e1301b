"""One user's requests about workspaces and snapshots, without an event loop, so that threads can make them."""

import msgspec

from jaild.protocol import operations as op
from jaild.protocol.results import JobPage, RunResult, SessionInfo
from tests.supervisor.helpers import ask
from tests.support import new_user


class Owner:
    def __init__(self, host, user=None):
        self.host, self.user = host, user or new_user()

    def ask(self, kind, upload=b"", **fields):
        return ask(self.host, kind(user=self.user, **fields), upload=upload)[0]

    def run(self, command, workspace=None, **fields):
        return msgspec.convert(self.ask(op.Run, code=command.encode(), workspace=workspace, **fields), RunResult)

    def sh(self, command, workspace=None, **fields):
        result = self.run(command, workspace, **fields)
        assert result.status == "ok", result
        return result.stdout.text

    def job(self, command, workspace=None, **fields):
        return self.ask(op.StartJob, command=command.encode(), workspace=workspace, **fields)["id"]

    def read_job(self, job_id, **fields):
        return msgspec.convert(self.ask(op.ReadJob, job_id=job_id, **fields), JobPage)

    def snapshot(self, name=None, workspace=None):
        return self.ask(op.CreateSnapshot, name=name, workspace=workspace)["name"]

    def restore(self, name, **fields):
        return self.ask(op.RestoreSnapshot, name=name, **fields)

    def fork(self, into):
        """Of the main workspace, leaving a snapshot of the same name."""
        return self.restore(self.snapshot(into), into=into)

    def info(self, workspace=None):
        return msgspec.convert(self.ask(op.GetSession, workspace=workspace, start=False), SessionInfo)

    def snapshots(self):
        return [each.name for each in self.info().snapshots]

    def workspaces(self):
        return [each.name for each in self.info().workspaces]
