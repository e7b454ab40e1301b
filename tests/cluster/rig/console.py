"""`scripts/cluster`: a cluster to try out, and a prompt from which to break it."""

import shlex
import signal
import sys
from contextlib import suppress

import click

from tests.cluster.rig.cluster import Cluster
from tests.support import ROOT

_HELP = """\
  a cluster status --users   run any jaild command on host a, b or c
  kill a, stop a, start a    also etcd and s3
  pause a, resume a          also etcd and s3
  cut a, heal a              from everything; or name the others, as in `cut a etcd` or `cut a b c`
  logs                       the latest lines of every host
  Ctrl-C                     stop, and remove everything"""


@click.command()
@click.option("--port", default=0, help="HAProxy's port on 127.0.0.1.  [default: any free one]")
@click.option("--lease", default=5, show_default=True, help="Seconds until a silent host counts as dead.")
@click.option("--checkpoint-interval", default=30, show_default=True, help="Seconds between checkpoints.")
def main(**options):
    """Run three hosts, etcd, an S3 store and HAProxy on this machine, until interrupted. Nothing is kept."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    print("Starting three hosts, etcd, SeaweedFS and HAProxy.", flush=True)
    with suppress(KeyboardInterrupt), Cluster(**options) as cluster, suppress(KeyboardInterrupt):
        print(f"\nMCP:    {cluster.url}/mcp\nE2B:    {cluster.url}\nToken:  {cluster.token()}  (for any user)")
        print(f"Logs:   {cluster.dir}/*.log")
        print(f"Shell:  sudo {ROOT}/scripts/jaild run --socket {cluster['a'].socket} --user alice -c 'echo hello'")
        print(f"\nType here:\n{_HELP}", flush=True)
        with suppress(EOFError):
            while True:
                _obey(cluster, input("cluster> "))
        signal.pause()


def _obey(cluster, line):
    hosts = {host.name: host for host in cluster}
    parts = hosts | {"etcd": cluster.etcd, "s3": cluster.store}
    try:
        match shlex.split(line):
            case []:
                pass
            case [name, *arguments] if name in hosts:
                done = hosts[name].cli(*arguments)
                print(done.stdout + done.stderr, end="")
            case [("kill" | "stop" | "start" | "pause" | "resume") as action, name] if name in parts:
                getattr(parts[name], action)()
            case ["cut", name, *others] if name in hosts and parts.keys() >= set(others):
                cluster.cut(hosts[name], *(parts[other] for other in others))
            case ["heal", name] if name in hosts:
                cluster.heal(hosts[name])
            case ["logs"]:
                print(cluster.logs(10))
            case _:
                print(_HELP)
    except Exception as error:  # a slip at the prompt must not cost the person their cluster
        print(f"That failed: {error}", file=sys.stderr)


if __name__ == "__main__":
    main(prog_name="scripts/cluster")
