"""Keeps Python's garbage collector from taking the model's time."""

import gc

# By default it runs after 700 new objects. A few requests in flight hold that many, and leave no garbage in cycles.
_NEW_OBJECTS = 5_000


def settle_collector() -> None:
    """For a server that has started. What exists by now lives as long as the process, so it need not be looked at."""
    gc.freeze()
    gc.set_threshold(_NEW_OBJECTS)
