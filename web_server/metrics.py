"""One set of metrics for all of Gunicorn's workers, kept in files that they share."""

from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest, multiprocess, values


def write_as(slot: int) -> None:
    """Key this worker's files by slot, not by process id: its replacement carries on in the same ones."""
    values.ValueClass = values.MultiProcessValue(lambda: slot)


def render(own: CollectorRegistry, shared_folder: Path | None) -> bytes:
    if shared_folder is None:
        return generate_latest(own)
    return generate_latest(multiprocess.MultiProcessCollector(None, str(shared_folder)))
