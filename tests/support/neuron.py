import json
from pathlib import Path

SDK = {"PYTHONPATH": str(Path(__file__).with_name("neuron_sdk"))}
"""Puts the stand-in SDKs before a process."""


def events(log, kind):
    return [event for event in map(json.loads, log.read_text().splitlines()) if kind in event]
