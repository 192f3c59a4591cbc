"""`anaume.load`: a model in the caller's own process."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any
from weakref import finalize

from anaume.bundle.manifest import AskedPrecision, Dictionary, Target
from anaume.client.many import Call
from anaume.client.methods import Methods
from anaume.errors import AnaumeError, ApiError, ServiceError
from anaume.extras import needs_extra
from anaume.settings import StoreSettings, load_settings

if TYPE_CHECKING:
    from model_server.embedded import EmbeddedEngine


def load(
    source: str | os.PathLike[str],
    *,
    device: str | None = None,
    threads: int | None = None,
    revision: str | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    target: Target | None = None,
    precision: AskedPrecision = "auto",
    calibration: str | os.PathLike[str] | None = None,
    max_tokens: int | None = None,
    mecab_dictionary: Dictionary | None = None,
    force: bool = False,
) -> "LocalModel":
    """Opens a bundle or a store. A Hub name or a checkpoint is traced first, once, into ANAUME_HOME.

    `device` and `threads` replace ANAUME_DEVICE and ANAUME_THREADS. The rest are the flags of `anaume trace`.
    """
    with _as_service_error(), ExitStack() as held:
        with needs_extra("trace", "anaume.load"):
            from model_server.embedded import EmbeddedEngine
            from tracing.cache import servable
            from tracing.options import TraceOptions

        settings = load_settings(StoreSettings, device=device, threads=threads)
        options = TraceOptions(
            revision=revision,
            tokenizer=os.fspath(tokenizer) if tokenizer else None,
            target=target,
            precision=precision,
            calibration=Path(calibration) if calibration else None,
            max_tokens=None if max_tokens is None else int(max_tokens),
            dictionary=mecab_dictionary,
            replace=force,
        )
        folder = held.enter_context(servable(os.fspath(source), options, settings.device))
        engine = held.enter_context(closing(EmbeddedEngine(folder, settings)))
        return LocalModel(engine, held.pop_all())


class LocalModel(Methods):
    """It has the methods of `Client`, and any number of threads may call them at once."""

    def __init__(self, engine: "EmbeddedEngine", held: ExitStack) -> None:
        self._engine, self._process = engine, os.getpid()
        self._held = held
        # A notebook's cell is run again and again. The collector may call this on the engine's own thread.
        self._on_collection = finalize(self, Thread(target=held.close, daemon=True).start)
        self._on_collection.atexit = False

    def close(self) -> None:
        """Frees the model's memory and threads. Calls that are under way fail."""
        if self._on_collection.detach() and os.getpid() == self._process:
            self._held.close()

    def _call(self, call: Call) -> Any:
        if os.getpid() != self._process:  # A fork has none of the engine's threads, so the call would never return.
            raise ServiceError("This model was loaded by another process. Call anaume.load in this one.")
        with _as_service_error():
            return call.answer.validate_json(self._engine.call(call.route, call.body))


@contextmanager
def _as_service_error() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise ServiceError(str(error), error.status, error.code) from None
    except AnaumeError as error:
        raise ServiceError(str(error), code="not_loaded") from None
