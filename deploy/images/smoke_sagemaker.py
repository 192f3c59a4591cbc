"""The SageMaker and Processing images, given the arguments, variables and folders that SageMaker gives them."""

import json
from pathlib import Path

from containers import (
    ANSWER,
    QUESTION,
    build,
    call,
    configuration,
    inside,
    megabytes,
    output,
    pairs,
    report_size,
    require,
    serving,
)

IMAGE = "sagemaker-cpu"
JOB = "/opt/ml/processing"


def build_images() -> None:
    plans = json.loads(output("docker-buildx", "bake", "--progress=quiet", "--print", IMAGE, "processing"))["target"]
    for name, plan in plans.items():
        build(name, plan)
    report_size(IMAGE, 800)
    report_size("processing", 600, less=megabytes("processing", "/opt/ml/model"))


def check(scratch: Path) -> None:
    job, model = scratch / "job", scratch / "model"
    for folder in (job / "input", job / "output", model):
        folder.mkdir(mode=0o755, parents=True)
    processing = [*inside("processing", [f"--volume={job}:{JOB}"]), *configuration("processing")["Entrypoint"]]
    check_processing(processing, job)
    output(*processing, "pack", "/opt/ml/model", "--out", f"{JOB}/model.tar.gz")
    output("tar", "-xzf", str(job / "model.tar.gz"), "-C", str(model))
    check_contents()
    check_endpoint(model, 8080, {})
    check_endpoint(model, 9000, {"SAGEMAKER_BIND_TO_PORT": "9000", "SAGEMAKER_SAFE_PORT_RANGE": "9100-9199"})
    check_multi_model(model)
    print(f"SageMaker's endpoint, multi-model endpoint and Processing job each gave {ANSWER}.")


def check_processing(anaume: list[str], job: Path) -> None:
    (job / "input/texts.jsonl").write_text(json.dumps({"text": QUESTION}) + "\n")
    output(*anaume, "batch", f"{JOB}/input", f"{JOB}/output/answers.jsonl")
    written = list((job / "output").rglob("*"))
    require(not any(path.is_symlink() for path in written), "the job wrote a link, which SageMaker does not upload.")
    rows = [json.loads(line) for path in written if path.suffix == ".jsonl" for line in path.read_text().splitlines()]
    require([row["labels"][0] for row in rows] == [ANSWER], f"the job wrote {rows} in {written}")
    output(*inside("processing"), "python", "-c", "import s3fs")


def check_contents() -> None:
    labels = configuration(IMAGE)["Labels"]
    for capability in ("accept-bind-to-port", "multi-models"):
        require(labels.get(f"com.amazonaws.sagemaker.capabilities.{capability}") == "true", f"no {capability} label.")
    require(output(*inside(IMAGE), "id", "-u") == "0", f"{IMAGE} does not run as root.")
    require(not output(*inside(IMAGE), "find", "/opt", "-path", "/opt/ml/*", "-type", "f"), f"{IMAGE} holds a model.")
    output(*inside(IMAGE), "python", "-c", "import fugashi, ipadic, unidic_lite")


def check_endpoint(model: Path, port: int, variables: dict[str, str]) -> None:
    with serving(IMAGE, [f"--volume={model}:/opt/ml/model:ro", *pairs("--env", variables)], ["serve"]):
        call(port, "GET /ping")
        limits = call(port, "GET /execution-parameters")
        require(set(limits) == {"MaxConcurrentTransforms", "BatchStrategy", "MaxPayloadInMB"}, f"limits of {limits}")
        check_answer(port, "/invocations")


def check_multi_model(model: Path) -> None:
    url = "/opt/ml/models/0a1b2c/model"
    with serving(IMAGE, [f"--volume={model}:{url}:ro", "--env=SAGEMAKER_MULTI_MODEL=true"], ["serve"]):
        call(8080, "POST /models", {"model_name": "0a1b2c", "url": url})
        check_answer(8080, "/models/0a1b2c/invoke")
        call(8080, "DELETE /models/0a1b2c")
        call(8080, "POST /models/0a1b2c/invoke", {"text": QUESTION}, status=404)


def check_answer(port: int, path: str) -> None:
    native, pipeline = (call(port, f"POST {path}", {field: QUESTION}) for field in ("text", "inputs"))
    require(native["labels"][0] == pipeline[0]["token_str"] == ANSWER, f"expected {ANSWER}: {native}, {pipeline}")
