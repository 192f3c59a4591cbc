"""Reads a running service's metrics."""

from prometheus_client.parser import text_string_to_metric_families


def sample(service, name, **labels):
    families = text_string_to_metric_families(service.client.get("/metrics", headers={"connection": "close"}).text)
    samples = [each for family in families for each in family.samples if each.name == name]
    return sum(each.value for each in samples if labels.items() <= each.labels.items())
