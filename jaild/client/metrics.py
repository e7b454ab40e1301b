"""The supervisor's figures as Prometheus text."""

from collections.abc import Iterator

from jaild.protocol.results import Metric


def exposition(metrics: list[Metric]) -> str:
    import prometheus_client  # here, because it is slow to import and most clients never need it

    class Families(prometheus_client.CollectorRegistry):
        def collect(self) -> Iterator[prometheus_client.Metric]:
            for metric in metrics:
                family = prometheus_client.Metric(metric.name, metric.help, metric.type)
                for suffix, labels, value in metric.samples:
                    family.add_sample(metric.name + suffix, labels, value)
                yield family

    return prometheus_client.generate_latest(Families()).decode()
