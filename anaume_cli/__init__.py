"""The `anaume` command."""
