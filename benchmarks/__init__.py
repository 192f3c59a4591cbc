"""Measurements. docs/performance.md has the method and the figures."""

import os

# For the peers too, which inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
