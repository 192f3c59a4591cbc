"""S3, through fsspec. Credentials, region and endpoint are the AWS SDK's own settings."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import s3fs
from aiohttp import ClientError as TransferError
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

from anaume_batch.storage import Kind, Location

_READ_BLOCK_BYTES = 8 << 20


@contextmanager
def _s3() -> Iterator[Any]:
    try:
        yield s3fs.S3FileSystem(use_listings_cache=False)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such bucket or key") from None
    except (BotoCoreError, ClientError, TransferError) as error:  # The ones that s3fs does not make OSErrors.
        raise OSError(str(error)) from None


class S3Path(Location):
    def kind(self) -> Kind:
        with _s3() as s3:
            try:
                return "file" if s3.info(self.path)["type"] == "file" else "folder"
            except FileNotFoundError:
                return "missing"

    def files(self) -> list[str]:
        prefix = self.path.removeprefix("s3://") + "/"
        with _s3() as s3:
            # The console makes a folder as an empty object whose key ends in a slash.
            return [key.removeprefix(prefix) for key in s3.find(self.path) if not key.endswith("/")]

    @contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        with _s3() as s3, s3.open(self.path, "rb", block_size=_READ_BLOCK_BYTES) as file:
            yield file

    @contextmanager
    def writing(self, scratch: Location) -> Iterator[BinaryIO]:
        with _s3() as s3:
            file = s3.open(self.path, "wb")
            try:
                yield file
            except BaseException:
                file.closed = True  # Closing it, as its finalizer would, publishes what has been written so far.
                with suppress(OSError, BotoCoreError):
                    file.discard()
                raise
            file.close()

    def remove(self, names: list[str]) -> None:
        with _s3() as s3:
            for name in names:  # Not rm(), which reads brackets in a key as a pattern.
                s3.rm_file(self.child(name).path)
