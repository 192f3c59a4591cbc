"""S3, through s3fs. Credentials, region and endpoint come from the AWS SDK's own settings."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from anaume.extras import needs_extra

_ON_DENIAL = "A job needs s3:ListBucket as well as access to its files; without it, S3 denies even a missing key"


@contextmanager
def filesystem() -> Iterator[Any]:
    """Within the block, every failure of S3 is raised as an OSError. s3fs converts only some of them itself."""
    with needs_extra("s3", "An s3:// path"):
        import s3fs
        from aiohttp import ClientError as TransferError
        from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
    try:
        yield s3fs.S3FileSystem(use_listings_cache=False)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such bucket or key") from None
    except PermissionError as error:
        if not isinstance(error.__cause__, ClientError):  # From a local file, or from a block inside this one.
            raise
        raise PermissionError(errno.EACCES, f"{str(error).rstrip('.')}. {_ON_DENIAL}") from None
    except (BotoCoreError, ClientError, TransferError) as error:
        raise OSError(str(error)) from None


@contextmanager
def uploading(url: str) -> Iterator[BinaryIO]:
    """The object is created only if the block ends without an error."""
    with filesystem() as s3:
        file = s3.open(url, "wb")
        try:
            yield file
        except BaseException:
            file.closed = True  # Otherwise its finalizer would close it, which publishes the incomplete object.
            with suppress(OSError), filesystem():
                file.discard()
            raise
        file.close()
