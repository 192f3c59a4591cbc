"""Every task through every interface. `__main__.py` runs it, and docs/performance.md has the method."""
