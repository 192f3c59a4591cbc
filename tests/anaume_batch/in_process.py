"""Runs `anaume batch`, or only its readers, without starting a process."""

import signal
from unittest import mock

from typer.testing import CliRunner

from anaume_batch.options import Options
from anaume_batch.readers.inputs import find_input_files, read_records
from anaume_cli.main import app


def run(model, source, output, *flags, code=0):
    """Returns what the job wrote to standard error."""
    with mock.patch.object(signal, "signal"):
        arguments = map(str, ["batch", source, output, "--model", model, *flags])
        result = CliRunner().invoke(app, [*arguments], catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result.stderr


def records_of(source, options=None):
    options = options or Options(None, None, "text")
    return read_records(find_input_files(str(source), options, None, source.parent), options)


def fields_of(source):
    return [record.fields for record in records_of(source)]
