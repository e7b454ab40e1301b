"""Turns E2B's network options into a part of the policy's allow list. The supervisor checks that it is one."""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from jaild.errors import JaildError, quote
from jaild.frontend.e2b.call import Call, unsupported
from jaild.policy.network import Rule, host_name

EVERYWHERE = "0.0.0.0/0"
_Entries = Annotated[tuple[str, ...], Meta(max_length=256)]
_Port = Annotated[int, Meta(ge=1, le=65535)]
_Mask = Annotated[str, Meta(pattern=r"\A([A-Za-z0-9._:\[\]-]|\$\{PORT\}){1,255}\Z")]


class Egress(Struct, rename="camel", forbid_unknown_fields=True):
    """An option that is not known here may be a restriction, so it is never passed over."""

    allow_out: _Entries | None = None
    deny_out: _Entries | None = None
    internet: bool | None = field(default=None, name="allow_internet_access")
    dns_servers: Any = None
    egress_proxy: Any = None
    rules: Any = None


class Traffic(Egress):
    allow_public_traffic: bool | None = None
    expose_localhost_ports: bool | None = None
    mask_request_host: _Mask | None = None
    https_ports: Annotated[tuple[_Port, ...], Meta(max_length=64)] = ()


async def hosts_for(call: Call, asked: Egress, internet: bool | None) -> tuple[str, ...] | None:
    """None is all that the policy allows."""
    if asked.rules:
        raise unsupported("rules that change requests", "Ask the operator to add the header to the policy's [secrets]")
    if asked.egress_proxy or asked.dns_servers:
        raise unsupported("a sandbox's own proxy or DNS servers", "Leave them out: the policy's [network] has both")
    wanted, denied = asked.allow_out or (), asked.deny_out or ()
    closed = False in (internet, asked.internet) or EVERYWHERE in denied
    if EVERYWHERE in wanted:  # what is allowed goes before what is denied
        return None
    if wanted:
        return within(wanted, (await call.client.session(user=call.user, start=False)).allowed_hosts)
    if denied and not closed:
        raise unsupported("denying single addresses", f"Deny {EVERYWHERE}, and allow the host names that are needed")
    return () if closed else None


def within(wanted: Iterable[str], policy: Iterable[str]) -> tuple[str, ...]:
    """Each name, with every port that the policy allows it."""
    rules, hosts = [Rule.parse(entry) for entry in policy], list[str]()
    for entry in wanted:
        if (name := host_name(entry.removeprefix("*."))) is None:
            raise unsupported(f"allowing {quote(entry)}", "Allow a host's name, with no port, and not its address")
        wildcard = entry.startswith("*.")
        ports = [rule.port for rule in rules if rule.includes(Rule(name, wildcard, rule.port))]
        if not ports:
            cure = "Leave it out, or ask the operator to add it to [network] allow."
            raise JaildError("not_allowed", f"The policy does not allow {quote(entry)}, so a sandbox cannot. {cure}")
        hosts += [f"{'*.' * wildcard}{name}:{port}" for port in ports]
    return tuple(dict.fromkeys(hosts))
