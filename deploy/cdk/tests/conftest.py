import pytest
from synthesis import CERTIFICATE, Stack, synthesize

_ZONES = "us-west-2b,us-west-2d"
_VARIANTS = [
    {"allow": "203.0.113.7,198.51.100.0/24"},
    {"hardware": "inf1", "zones": _ZONES, "certificate": CERTIFICATE, "dev": "true"},
    {
        "hardware": "inf2",
        "zones": _ZONES,
        "certificate": CERTIFICATE,
        "allow": "198.51.100.0/24",
        "ami": "ami-0123456789abcdef0",
        "min_tasks": "2",
        "max_tasks": "7",
        "task_rps": "500",
    },
]


@pytest.fixture(scope="session")
def stacks(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Stack]:
    """Every kind of stack, by its name less "anaume-"."""
    made = [synthesize(tmp_path_factory.mktemp("out"), tag="v1", **variant) for variant in _VARIANTS]
    return {name.removeprefix("anaume-"): stack for each in made for name, stack in each.items()}


@pytest.fixture(params=["cpu", "inf1", "inf2"])
def service(request: pytest.FixtureRequest, stacks: dict[str, Stack]) -> Stack:
    return stacks[request.param]


@pytest.fixture(params=["inf1", "inf2"])
def neuron(request: pytest.FixtureRequest, stacks: dict[str, Stack]) -> Stack:
    return stacks[request.param]
