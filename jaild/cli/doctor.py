import sys

import click
import trio

from jaild.admin.doctor.cures import diagnose
from jaild.admin.doctor.examine import examine
from jaild.admin.doctor.findings import Finding
from jaild.admin.install.health import service_is_down
from jaild.cli._common import harmless, json_option, print_json, socket_option
from jaild.cli._embedded import reach_supervisor
from jaild.client import Client
from jaild.errors import JaildError


@click.command("doctor")
@socket_option
@json_option
def command(socket: str | None, as_json: bool) -> None:
    """Start real jails, and prove each layer on this host.

    It names the cure for each failure, and exits with 1 if there is any.
    """
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not as_json:
            click.echo(f"{finding.status:<8}{finding.name:<16}{harmless(finding.detail)}")
            if finding.cure:
                click.echo(f"{'':<8}{'cure:':<16}{harmless(finding.cure)}")

    async def main(path: str) -> None:
        async with Client(path) as client:
            async for finding in examine(client):
                report(finding)

    if not socket and (down := service_is_down()):
        report(down)
    else:
        try:
            with reach_supervisor(socket) as path:
                trio.run(main, path)
        except JaildError as error:
            report(diagnose("supervisor", error))
    healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": findings})
    sys.exit(0 if healthy else 1)
