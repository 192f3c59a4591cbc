"""Behind `make smoke-images`: builds the CPU images with buildah, runs them, and asks for answers.

It needs root, and no container engine. The containers share a network namespace that reaches nothing else.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import smoke_compose
import smoke_sagemaker
from containers import MODEL, import_base, output, require

PARTS = {"compose": smoke_compose, "sagemaker": smoke_sagemaker}


def main(parts: list[str]) -> None:
    require(set(parts) <= set(PARTS), f"ONLY must be {' or '.join(PARTS)}.")
    require(os.geteuid() == 0, "this needs root, for buildah and a network namespace.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="anaume-smoke-", dir=os.environ.get("TMPDIR", "/var/tmp")) as scratch:
        # A store of its own: nothing of the user's is touched, and nothing is left behind.
        storage = Path(scratch, "storage.conf")
        driver = os.environ.get("STORAGE_DRIVER", "overlay")
        storage.write_text(
            f'[storage]\ndriver = "{driver}"\ngraphroot = "{scratch}/root"\nrunroot = "{scratch}/run"\n'
            '[storage.options.overlay]\nskip_mount_home = "true"\n'
        )
        os.environ.update(CONTAINERS_STORAGE_CONF=str(storage), TMPDIR=scratch, MODEL=MODEL)
        os.environ.setdefault("BUILDAH_ISOLATION", "chroot")
        try:
            if rootfs := os.environ.get("ROOTFS"):
                os.environ["PYTHON_IMAGE"] = import_base(rootfs)
            for part in parts:
                PARTS[part].build_images()
                # When a PID namespace's first process ends, so do all the others.
                isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
                subprocess.run([*isolated, sys.executable, __file__, "--check", part], check=True)
        finally:
            output("buildah", "rm", "--all")


def check(part: str) -> None:
    output("ip", "link", "set", "lo", "up")
    PARTS[part].check(Path(tempfile.mkdtemp()))


if __name__ == "__main__":
    try:
        check(sys.argv[2]) if sys.argv[1:2] == ["--check"] else main(sys.argv[1:] or list(PARTS))
    except subprocess.CalledProcessError as error:
        sys.exit(f"Failed: {' '.join(error.cmd)} ended with status {error.returncode}.")
