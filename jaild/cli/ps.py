import click

from jaild.cli._common import json_option, print_json, print_table, with_client
from jaild.client import Client
from jaild.policy.sizes import Size


@click.command("ps")
@click.option("-a", "--all", "everything", is_flag=True, help="Also show file workers and standby jails.")
@json_option
@with_client
async def command(client: Client, everything: bool, as_json: bool) -> None:
    """List the jails at work, with their live usage."""
    jails = [jail for jail in await client.jails() if everything or jail.kind not in ("worker", "standby")]
    if as_json:
        print_json(jails)
        return
    clustered = any(jail.host for jail in jails)
    print_table(
        (*["HOST"] * clustered, "ID", "TENANT", "USER", "WORKSPACE", "KIND", "AGE", "CPU", "MEMORY", "TASKS", "WHAT"),
        (
            (
                *[j.host] * clustered,
                j.id,
                j.tenant,
                j.user,
                j.workspace or "-",
                j.kind,
                f"{j.age_seconds:.0f} s",
                f"{j.cpu_ms / 1000:.1f} s",
                Size(j.memory_bytes),
                j.tasks,
                j.label[:60],
            )
            for j in jails
        ),
    )
