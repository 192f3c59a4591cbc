"""Runs a job: scans the input, answers the parts that are not yet saved, and joins all parts into the output."""

import hashlib
import tempfile
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from anaume.bundle.manifest import TracedModel
from anaume.extras import needs_extra
from anaume.settings import StoreSettings
from anaume_batch.errors import BatchError
from anaume_batch.format_1 import Format1
from anaume_batch.models import checksum_of, is_store, model_of
from anaume_batch.options import Options
from anaume_batch.page_folder import PageFolder, page_paths
from anaume_batch.progress import Progress
from anaume_batch.readers.fields import note_on_missing_flag
from anaume_batch.readers.inputs import find_input_files
from anaume_batch.readers.parts import InputIndex, split_into_parts
from anaume_batch.resume import Identity, JobFolder, model_begun
from anaume_batch.runners.worker import WorkerConfig, answer_locally
from anaume_batch.storage import StoragePath, parse_path
from anaume_batch.writers.base import Writer
from anaume_batch.writers.formats import names_folder, writer_for
from anaume_batch.writers.pages import PageWriter
from anaume_batch.writers.results import AnsweredPart, ErrorCount
from anaume_batch.writers.stdout import StandardOutput


@dataclass(frozen=True)
class JobSummary:
    output: str
    records: int
    earlier: int
    """The number of records that earlier runs answered."""
    errors: ErrorCount
    seconds: float

    def __str__(self) -> str:
        good, fresh = self.records - self.errors.bad, self.records - self.earlier
        noun = "record" if self.records == 1 else "records"
        text = f"{self.output}: {self.records:,} {noun}, {good:,} answered and {self.errors.bad:,} bad."
        if self.earlier:
            text += f" Earlier runs did {self.earlier:,}."
        if fresh:
            text += f" This run took {self.seconds:,.1f} s, at {fresh / self.seconds:,.1f}/s."
        return text + (f"\nThe first bad record is at {self.errors.first_bad}" if self.errors.bad else "")


def model_to_resume(output: str) -> TracedModel | None:
    destination = _destination(output)
    return model_begun(destination) if destination else None


def run_job(
    input_: str, output: str, model: Path, options: Options, settings: StoreSettings, force: bool, ray: str | None
) -> JobSummary:
    started, progress = time.monotonic(), Progress()
    options = replace(options, has_store=is_store(model))
    if writes_pages := isinstance(writer := writer_for(output, options), PageWriter):
        options = replace(options, format="page")
    config = WorkerConfig(model.absolute(), checksum_of(model, settings), settings, options, writer)
    destination, traced = _destination(output), model_of(model, settings)
    with tempfile.TemporaryDirectory(prefix="anaume-") as scratch:
        # This comes before the progress bar, because the user may be typing the input on the same terminal.
        index = InputIndex(find_input_files(input_, options, destination, Path(scratch)), options)
        format_1 = Format1(index, config.writer, config.checksum)
        sink: JobFolder | StandardOutput
        if destination and writes_pages and names_folder(output):
            sink = PageFolder(destination, page_paths(input_, index.files, destination), force, traced, format_1)
        elif writes_pages and len(index.files) > 1:
            raise BatchError(f"{input_} has {len(index.files):,} pages, so the output must be a folder.")
        else:
            sink = JobFolder(destination, force, traced, format_1) if destination else StandardOutput()
        with progress.shown():
            progress.start("Reading the input")
            _scan(index, config.writer, progress)
            records, header = sum(index.sizes), config.writer.header()
            identity = Identity(
                input=index.digest(),
                model=traced.identity,
                options=options.stored(),
                header=hashlib.sha256(header).hexdigest(),
            )
            with sink.opened(identity):
                if sink.finished:
                    return JobSummary(output, records, records, sink.finished, time.monotonic() - started)
                earlier = sum(size for number, size in enumerate(index.sizes) if number in sink.saved)
                if isinstance(sink, JobFolder) and sink.outdated:
                    progress.say(
                        f"Answering {sink.outdated:,} of the saved parts again, because an earlier version of anaume "
                        "may have read or answered their records otherwise."
                    )
                if earlier:
                    progress.say(f"Resuming: {earlier:,} of {records:,} records are done.")
                if earlier < records:
                    progress.start("Loading the model", records, earlier)
                    with closing(_answer(config, index, sink.saved, ray, progress)) as parts:
                        for part in parts:
                            sink.save(part)
                progress.start("Writing the output")
                errors = sink.finish(lambda rows: config.writer.join(rows, index.parts_except(())), len(index.sizes))
    return JobSummary(
        output if destination else "Standard output", records, earlier, errors, time.monotonic() - started
    )


def _destination(output: str) -> StoragePath | None:
    if output == "-":
        return None
    path = parse_path(output)
    # Replace a link's destination, not the link.
    return StoragePath(str(Path(path.path).resolve())) if path.is_local else path


def _scan(index: InputIndex, writer: Writer, progress: Progress) -> None:
    files, options, is_noted = index.files, index.options, False
    for note in dict.fromkeys(file.note for file in files if file.note):
        progress.say(note)
    for part in split_into_parts(files, options):
        index.add(part)
        writer.scan(part.records)
        if not is_noted and (hint := note_on_missing_flag(part.records, options)):
            progress.say(hint)
            is_noted = True
        progress.advance(len(part.records))


def _answer(
    config: WorkerConfig, index: InputIndex, saved: set[int], ray: str | None, progress: Progress
) -> Generator[AnsweredPart, None, None]:
    if ray is None:
        yield from answer_locally(config, index.parts_except(saved), progress.advance)
        return
    with needs_extra("ray", "--ray"):
        from anaume_batch.runners.cluster import answer_on_cluster
    yield from answer_on_cluster(ray, config, index, saved, progress.advance)
