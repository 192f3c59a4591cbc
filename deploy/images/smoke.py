"""Behind `make smoke-images`: builds compose.yaml's services with buildah, runs them, and asks for an answer.

It needs root, and no container engine. The containers share a network namespace that reaches nothing else.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

MODEL = "google-bert/bert-base-multilingual-cased"
QUESTION, ANSWER = "日本の首都は東[MASK]です。", "京"
KEY = "smoke"
AIMS_MB = {"gateway": 250, "model": 600}
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"

Service = dict[str, Any]


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"Failed: {complaint}")


def services() -> dict[str, Service]:
    config = output("docker-compose", "--env-file", os.devnull, "-f", "compose.yaml", "config", "--format", "json")
    return json.loads(config)["services"]


def pairs(flag: str, values: dict[str, str | None]) -> list[str]:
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


def build(name: str, service: Service) -> None:
    plan = service["build"]
    flags = pairs("--build-arg", plan.get("args", {})) + pairs("--build-context", plan.get("additional_contexts", {}))
    # The OCI format has no health checks.
    command = ["buildah", "build", "--format=docker", f"--target={plan['target']}", f"--tag={service['image']}"]
    subprocess.run([*command, *flags, *machine_flags(), plan["context"]], check=True)
    output("buildah", "from", "--pull-never", f"--name={name}", service["image"])


def megabytes(container: str, path: str = "") -> int:
    return round(
        int(output("du", "--summarize", "--bytes", output("buildah", "mount", container) + path).split()[0]) / 1e6
    )


def report_sizes() -> None:
    bundle, environment = megabytes("model", "/opt/ml/model"), "/opt/venv"
    for name, aim in AIMS_MB.items():
        size = megabytes(name) - (bundle if name == "model" else 0)
        print(f"{name}: {size} MB, of which {megabytes(name, environment)} MB in {environment} (aim: under {aim} MB)")
    print(f"The bundle adds {bundle} MB to the model image.")


def ask(port: int, headers: dict[str, str]) -> tuple[int, Any]:
    body = json.dumps({"text": QUESTION}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json", **headers}
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def start(name: str, service: Service, hosts: Path, stack: ExitStack) -> subprocess.Popen[bytes]:
    """Runs a service as compose would, until its image's own health check passes."""
    image = json.loads(output("buildah", "inspect", "--type=image", service["image"]))["Docker"]["config"]
    run = ["buildah", "run", "--network=host", *pairs("--env", service["environment"])]
    run += [f"--cap-drop={capability}" for capability in service["cap_drop"]]
    run += [f"--volume={hosts}:/etc/hosts:ro", name, "--"]
    require(output(*run, "id", "-u") == "10001", f"{name} does not run as uid 10001.")

    def healthy() -> bool:
        return subprocess.run([*run, *image["Healthcheck"]["Test"][1:]], capture_output=True).returncode == 0

    require(not healthy(), f"{name}'s health check passes with nothing running.")
    process = subprocess.Popen([*run, *image["Entrypoint"], *service["command"]])
    stack.callback(process.kill)
    deadline = time.monotonic() + 120
    while not healthy():
        require(process.poll() is None and time.monotonic() < deadline, f"{name} did not become healthy.")
        time.sleep(1)
    return process


def server_pid(process: subprocess.Popen[bytes]) -> int:
    """The container's first process, which is the one that an engine signals."""
    waiting = [process.pid]
    while True:
        pid = waiting.pop(0)
        if not Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"buildah"):
            return pid
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(FileNotFoundError):
                waiting += map(int, children.read_text().split())


def serve_and_ask() -> None:
    output("ip", "link", "set", "lo", "up")
    config = services()
    hosts = Path(tempfile.gettempdir(), "hosts")
    hosts.write_text(f"127.0.0.1 localhost {' '.join(config)}\n")
    hosts.chmod(0o644)
    with ExitStack() as stack:
        running = {name: start(name, config[name], hosts, stack) for name in ("model", "gateway")}
        port = config["gateway"]["ports"][0]["target"]
        status, answer = ask(port, {})
        require(status == 401, f"a request with no key got {status}: {answer}")
        status, answer = ask(port, {"Authorization": f"Bearer {KEY}"})
        require(status == 200 and answer["labels"][0] == ANSWER, f"expected {ANSWER} first, got {status}: {answer}")
        for name, process in reversed(running.items()):
            os.kill(server_pid(process), signal.SIGTERM)
            require(process.wait(30) == 0, f"{name} did not stop cleanly on SIGTERM.")
    print(f"{QUESTION} gave {', '.join(answer['labels'])} from {answer['model']}.")


def main() -> None:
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
        os.environ.update(CONTAINERS_STORAGE_CONF=str(storage), TMPDIR=scratch, MODEL=MODEL, ANAUME_API_KEYS=KEY)
        os.environ.setdefault("BUILDAH_ISOLATION", "chroot")
        try:
            if rootfs := os.environ.get("ROOTFS"):
                os.environ["PYTHON_IMAGE"] = import_base(rootfs)
            for name, service in services().items():
                build(name, service)
            report_sizes()
            # When a PID namespace's first process ends, so do all the others.
            isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
            subprocess.run([*isolated, sys.executable, __file__, "--serve"], check=True)
        finally:
            output("buildah", "rm", "--all")


if __name__ == "__main__":
    try:
        serve_and_ask() if sys.argv[1:] == ["--serve"] else main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"Failed: {' '.join(error.cmd[:2])} ended with status {error.returncode}.")
