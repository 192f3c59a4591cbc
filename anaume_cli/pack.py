"""`anaume pack`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer


def pack(
    source: Annotated[Path, typer.Argument(metavar="BUNDLE_OR_STORE", help="A bundle, or a folder of NAME/VERSION/.")],
    out: Annotated[Path, typer.Option(help="The archive.")] = Path("model.tar.gz"),
    force: Annotated[bool, typer.Option("--force", help="Replace a file already at --out.")] = False,
) -> None:
    """Write the model.tar.gz that SageMaker unpacks into /opt/ml/model."""
    from anaume_cli.model_archive import write_archive
    from anaume_cli.report import print_rows

    # Unwind on SIGTERM as on Ctrl-C, so that the half-written archive is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    packed = write_archive(source, out, force)
    rows = {"Models": ", ".join(packed.labels), "Archive": f"{out}, {out.stat().st_size / 1e6:,.1f} MB"}
    print_rows(rows | ({"Left out": ", ".join(packed.left_out)} if packed.left_out else {}))
