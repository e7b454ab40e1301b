from prometheus_client.parser import text_string_to_metric_families

from jaild.client.metrics import exposition
from jaild.protocol.results import Reading


def samples(*readings):
    families = text_string_to_metric_families(exposition([Reading(*each) for each in readings]))
    return {(each.name, each.labels.get("le")): each.value for family in families for each in family.samples}


def test_a_histograms_buckets_add_up():
    found = samples(("run_seconds", ("t",), 3.5), ("runs_in_bucket", ("t", "1"), 2), ("runs_in_bucket", ("t", "5"), 1))
    buckets = {bound: count for (name, bound), count in found.items() if name == "jaild_run_seconds_bucket"}
    assert buckets == {"0.005": 0, "0.025": 2, "0.1": 2, "0.5": 2, "2.5": 2, "10": 3, "30": 3, "120": 3, "+Inf": 3}
    assert (found["jaild_run_seconds_count", None], found["jaild_run_seconds_sum", None]) == (3, 3.5)


def test_an_idle_tenant_reads_zero():
    assert samples(("workspaces", ("t",), 4)) == {
        ("jaild_queued", None): 0,
        ("jaild_sessions", None): 0,
        ("jaild_snapshots", None): 0,
        ("jaild_workspaces", None): 4,
    }
