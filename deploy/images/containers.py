"""Builds and runs images with buildah, for the smoke tests."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

MODEL = "google-bert/bert-base-multilingual-cased"
QUESTION, ANSWER = "冬になると、山に[MASK]が降る。", "雪"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"Failed: {complaint}")


def pairs(flag: str, values: dict[str, Any]) -> list[str]:
    return [f"{flag}={name}={value}" for name, value in values.items() if value is not None]


def machine_flags() -> list[str]:
    """What a build needs where the indexes are mirrors."""
    flags = pairs("--env", {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")})
    if bundle := os.environ.get("CA_BUNDLE"):
        flags += [f"--volume={Path(bundle).resolve()}:{CERTIFICATES}:ro"]
        flags += pairs("--env", dict.fromkeys(["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], CERTIFICATES))
    if wheels := os.environ.get("WHEELS"):
        flags += [f"--volume={Path(wheels).resolve()}:/wheels:ro"]
        flags += pairs("--build-arg", {"PIP_FIND_LINKS": "/wheels", "TORCH_INDEX_URL": ""})
    if os.environ.get("HF_TOKEN"):
        flags += ["--secret=id=hf_token,env=HF_TOKEN"]
    return flags


def import_base(rootfs: str) -> str:
    container = output("buildah", "from", "scratch")
    output("buildah", "add", "--quiet", container, rootfs, "/")
    output("buildah", "config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    output("buildah", "commit", "--quiet", "--rm", "--format=docker", container, "localhost/base")
    return "localhost/base"


def build(name: str, plan: dict[str, Any]) -> None:
    """Makes an image and a container of that name, from Compose's plan or Bake's."""
    contexts = plan.get("additional_contexts") or plan.get("contexts") or {}
    flags = pairs("--build-arg", plan.get("args", {})) + pairs("--build-context", contexts)
    # The OCI format has no health checks.
    command = ["buildah", "build", "--format=docker", f"--target={plan['target']}", f"--tag=localhost/{name}"]
    subprocess.run([*command, *flags, *machine_flags(), plan["context"]], check=True)
    output("buildah", "from", "--pull-never", f"--name={name}", f"localhost/{name}")


def megabytes(name: str, path: str = "") -> int:
    return round(int(output("du", "--summarize", "--bytes", output("buildah", "mount", name) + path).split()[0]) / 1e6)


def report_size(name: str, aim: int, less: int = 0) -> None:
    size, packages = megabytes(name) - less, megabytes(name, "/opt/venv")
    print(f"{name}: {size} MB, of which {packages} MB in /opt/venv (aim: under {aim} MB)", flush=True)


def configuration(name: str) -> Any:
    return json.loads(output("buildah", "inspect", "--type=image", f"localhost/{name}"))["Docker"]["config"]


def inside(name: str, flags: Iterable[str] = ()) -> list[str]:
    """What to put before a command to run it in the container."""
    return ["buildah", "run", "--network=host", *flags, name, "--"]


@contextmanager
def serving(name: str, flags: list[str], arguments: list[str]) -> Iterator[None]:
    """Runs the entry point until the image's own health check passes. At the end, SIGTERM must stop it cleanly."""
    image, run = configuration(name), inside(name, flags)

    def healthy() -> bool:
        return subprocess.run([*run, *image["Healthcheck"]["Test"][1:]], capture_output=True).returncode == 0

    require(not healthy(), f"{name}'s health check passes with nothing running.")
    process = subprocess.Popen([*run, *image["Entrypoint"], *arguments])
    try:
        deadline = time.monotonic() + 120
        while not healthy():
            require(process.poll() is None and time.monotonic() < deadline, f"{name} did not become healthy.")
            time.sleep(1)
        yield
        os.kill(first_pid(process), signal.SIGTERM)
        require(process.wait(30) == 0, f"{name} did not stop cleanly on SIGTERM.")
    finally:
        process.kill()


def first_pid(process: subprocess.Popen[bytes]) -> int:
    """The container's first process, which is the one that an engine signals."""
    waiting = [process.pid]
    while True:
        pid = waiting.pop(0)
        if not Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"buildah"):
            return pid
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(FileNotFoundError):
                waiting += map(int, children.read_text().split())


def call(port: int, route: str, body: object = None, headers: dict[str, str] | None = None, status: int = 200) -> Any:
    """`route` is a method and a path. Gives the answer's JSON, if it has the wanted status."""
    method, path = route.split()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}",
        None if body is None else json.dumps(body).encode(),
        {"Content-Type": "application/json", **(headers or {})},
        method=method,
    )
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        content = response.read().decode()
    require(response.status == status, f"{route} gave {response.status}, not {status}: {content}")
    return json.loads(content) if content.strip() else None
