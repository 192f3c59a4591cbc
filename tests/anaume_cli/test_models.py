import json

import pytest

from tests.support.forks import both_tiers
from tests.support.services import free_port
from tests.support.stores import ADMIN, ADMIN_KEY, make_store, spoil


@pytest.fixture(scope="module")
def managed(bundle, tmp_path_factory):
    store = make_store(tmp_path_factory.mktemp("managed"), {"ja/9": bundle("bert")})
    with both_tiers(store, ANAUME_ADMIN_KEY=ADMIN_KEY) as service:
        make_store(store, dict.fromkeys(["en/1", "ja/10", "ja/11"], bundle("bert")))
        spoil(store / "ja/11")
        yield service


@pytest.fixture
def models(anaume, managed):
    def run(*arguments, url=managed.url, key=ADMIN_KEY):
        return anaume("models", *arguments, "--url", url, env={"ANAUME_ADMIN_KEY": key} if key else {})

    return run


def answering(service, model=None):
    response = service.client.post("/invocations", json={"text": "A [MASK].", "model": model})
    return response.json().get("model", response.status_code)


def test_a_version_is_staged_switched_to_and_rolled_back(models, managed):
    assert "Loaded ja:10" in models("load", "ja:10").stdout
    assert (answering(managed), answering(managed, "ja:10")) == ("ja:9", "ja:10")
    assert models("use", "ja:10").stdout == "ja:10 is the default version, in place of ja:9.\n"
    assert models("unload", "ja:9").stdout == "Unloaded ja:9.\n"
    assert (answering(managed), answering(managed, "ja:9")) == ("ja:10", 404)
    assert [line.split() for line in models("list").stdout.splitlines()[1:]] == [
        ["en:1", "no", "no", "en/1"],
        ["ja:9", "no", "no", "ja/9"],
        ["ja:10", "yes", "yes", "ja/10"],
        ["ja:11", "no", "no", "ja/11"],
    ]
    served = managed.client.get("/admin/models", headers=ADMIN).json()["models"]
    assert json.loads(models("list", "--json").stdout)["models"][:1] == served
    assert models("use", "ja:9").stdout == "ja:9 is the default version, in place of ja:10.\n"
    assert answering(managed) == "ja:9"


def test_a_models_last_version_is_unloaded_only_by_force(models, managed):
    assert models("use", "en:1").stdout == "en:1 now answers the requests that name en.\n"
    for name in ("en", "en:1"):
        refused = models("unload", name)
        assert (refused.returncode, "--force" in refused.stderr, answering(managed, "en")) == (1, True, "en:1")
    assert models("unload", "en:1", "--force").stdout == "Unloaded en:1.\n"
    assert (answering(managed, "en"), answering(managed)) == (404, "ja:9")


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (["use", "ja:11"], {}, "self-check"),
        (["use", "ja:12"], {}, "no bundle at 'ja/12'"),
        (["use", "../ja"], {}, "inside the store"),
        (["use", "ja:"], {}, "no model 'ja:'"),
        (["use", "ja:10/"], {}, "no model 'ja:10/'"),
        (["unload", "ja"], {}, "make another the default first"),
        (["unload", "ja", "--force"], {}, "make another the default first"),
        (["list"], {"key": None}, "Set ANAUME_ADMIN_KEY"),
        (["use", "ja:10"], {"key": "wrong"}, "Set ANAUME_ADMIN_KEY"),
        (["list"], {"url": f"http://127.0.0.1:{free_port()}"}, "Is anaume running there?"),
    ],
)
def test_a_failure_names_its_cause_and_changes_nothing(models, managed, arguments, options, cause):
    managed.client.post("/admin/load", json={"model": "ja:10"}, headers=ADMIN)
    result = models(*arguments, **options)
    assert (result.returncode, result.stdout, answering(managed)) == (1, "", "ja:9")
    assert result.stderr.startswith("Error: ")
    assert cause in result.stderr
