"""Checkpoint to bundle: load, rebuild as a packed encoder, compile, verify."""
