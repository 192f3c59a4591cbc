"""Files in, files out: the engine with no HTTP."""
