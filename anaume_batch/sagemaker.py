"""What a SageMaker Processing job is told."""

from contextlib import suppress
from pathlib import Path

_MOST_MESSAGE_BYTES = 1024


def leave_exit_message(message: str, root: Path = Path("/opt/ml")) -> None:
    """It becomes the job's ExitMessage. Anywhere else, this does nothing."""
    with suppress(OSError):  # Standard error has it too.
        if (root / "config/processingjobconfig.json").exists():
            (root / "output").mkdir(exist_ok=True)
            whole = message.encode("utf-8", "replace")[:_MOST_MESSAGE_BYTES].decode("utf-8", "ignore")
            (root / "output/message").write_text(whole, "utf-8")
