"""The supervisor's readings as Prometheus text."""

from collections import defaultdict
from collections.abc import Iterator

from jaild.protocol.results import RUN_SECONDS_BUCKETS, Reading

Values = dict[tuple[str, ...], float]
Sample = tuple[str, dict[str, str], float]  # a suffix for the name, the labels and the value

# The name: its type, its help and its labels after the tenant.
_FOR_EACH_TENANT = {
    "runs": ("counter", "Runs that ended.", "language", "status"),
    "run_seconds": ("histogram", "How long runs took, without their wait in the queue."),
    "run_cpu_seconds": ("counter", "CPU time that runs used."),
    "jobs": ("counter", "Jobs that ended.", "status"),
    "sandbox_requests": ("counter", "Connections into sandboxes.", "purpose"),
    "refusals": ("counter", "Requests that were refused.", "code"),
    "jails": ("gauge", "Jails that exist.", "kind"),
    "memory_bytes": ("gauge", "Memory that jails use.", "kind"),
    "queued": ("gauge", "Calls that wait for a place."),
    "sessions": ("gauge", "Sessions that are live."),
    "workspaces": ("gauge", "Workspaces that exist, named ones too."),
    "snapshots": ("gauge", "Snapshots that exist."),
}
_FOR_THE_HOST = {
    "host_jails_working": "Places that calls, jobs, contexts and transfers hold.",
    "host_jails_limit": "The jails bound under [host].",
    "host_sessions_limit": "The sessions bound under [host].",
    "host_memory_limit_bytes": "The memory bound under [host].",
    "host_disk_spare_bytes": "Free disk space, less the reserve and what writers are promised.",
    "host_output_bytes": "Saved output and job logs.",
}


def exposition(readings: list[Reading]) -> str:
    import prometheus_client  # here, because it is slow to import and most clients never need it

    class Families(prometheus_client.CollectorRegistry):
        def collect(self) -> Iterator[prometheus_client.Metric]:
            for name, kind, text, samples in _families(readings):
                family = prometheus_client.Metric(f"jaild_{name}", text, kind)
                for suffix, labels, value in samples:
                    family.add_sample(family.name + suffix, labels, value)
                yield family

    return prometheus_client.generate_latest(Families()).decode()


def _families(readings: list[Reading]) -> Iterator[tuple[str, str, str, list[Sample]]]:
    values: defaultdict[str, Values] = defaultdict(dict)
    for reading in readings:
        values[reading.name][reading.labels] = reading.value
    for name in ("queued", "sessions", "snapshots"):  # an idle tenant reads zero
        values[name] = dict.fromkeys(values["workspaces"], 0) | values[name]
    for name, (kind, text, *labels) in _FOR_EACH_TENANT.items():
        if kind == "histogram":
            samples = list(_histogram(values[name], values["runs_in_bucket"]))
        else:
            suffix, names = "_total" if kind == "counter" else "", ("tenant", *labels)
            samples = [(suffix, dict(zip(names, key, strict=True)), value) for key, value in values[name].items()]
        yield name, kind, text, samples
    for name, text in _FOR_THE_HOST.items():
        if values[name]:  # only root gets these
            yield name, "gauge", text, [("", {}, values[name][()])]


def _histogram(seconds: Values, in_bucket: Values) -> Iterator[Sample]:
    for (tenant,), total in seconds.items():
        count = 0.0
        for number, bound in enumerate(RUN_SECONDS_BUCKETS):
            count += in_bucket.get((tenant, str(number)), 0)
            yield "_bucket", {"tenant": tenant, "le": f"{bound:g}".replace("inf", "+Inf")}, count
        yield "_count", {"tenant": tenant}, count
        yield "_sum", {"tenant": tenant}, total
