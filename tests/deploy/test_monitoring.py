"""The alert rules and the dashboard, with promtool and a real Prometheus that scrapes a real service."""

import itertools
import json
import math
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from string import Template

import pytest
import yaml

from tests.support.forks import both_tiers
from tests.support.services import free_port, started, wait_until

FOLDER = Path(__file__).parents[2] / "deploy/monitoring"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
CALLERS = {"search", "bulk"}

pytestmark = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="needs prometheus and promtool on PATH"
)


@pytest.fixture(scope="module")
def keyed(bundle, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.toml"
    keys.write_text("".join(f'[keys.{name}]\nkey = "{name}-key"\n' for name in [*CALLERS, "prometheus"]))
    with both_tiers(bundle("ipadic"), NUM_WORKER="1", ANAUME_KEYS_FILE=str(keys)) as running:
        yield running


@pytest.fixture(scope="module")
def prometheus(keyed, tmp_path_factory):
    """Runs the example configuration, with this service's address and key, and with frequent scrapes."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms"}
    config["scrape_configs"][0] |= {
        "static_configs": [{"targets": [f"127.0.0.1:{keyed.port}"]}],
        "authorization": {"credentials": "prometheus-key"},
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(FOLDER / "alerts.yml", folder)
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    with started(["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], port, ready="/-/ready") as running:
        yield running


def query(prometheus, expression):
    """The labels of the series that have a number. A ratio of two idle counters has none."""
    filled = Template(expression).substitute(job="anaume", instance=".+", __rate_interval="1m")
    response = prometheus.client.get("/api/v1/query", params={"query": filled})
    assert response.status_code == 200, response.text
    return [each["metric"] for each in response.json()["data"]["result"] if math.isfinite(float(each["value"][1]))]


@pytest.fixture(scope="module")
def without_data(keyed, prometheus):
    """Sends requests until all the expressions have data, and returns any that never do."""
    numbers = itertools.count()

    def check(expressions):
        missing = set(expressions)
        assert missing

        def try_again():
            for name in CALLERS:
                body, key = {"text": f"{next(numbers)}日は[MASK]"}, {"x-api-key": f"{name}-key"}
                assert keyed.client.post("/invocations", json=body, headers=key).status_code == 200
            if query(prometheus, "up"):
                missing.difference_update([each for each in missing if query(prometheus, each)])
            return not missing

        with suppress(TimeoutError):
            wait_until(try_again, 40)
        return missing

    return check


@pytest.mark.parametrize(
    "arguments", ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts.test.yml"]
)
def test_promtool_passes(arguments):
    result = subprocess.run(["promtool", *arguments.split()], cwd=FOLDER, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_is_tested_both_firing_and_quiet():
    tests = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    tested = {(case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]}
    assert tested == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_the_alerts_read_metrics_that_the_service_has(without_data):
    """promtool's tests make up their series, so they would not notice a renamed metric."""
    assert not without_data(name for rule in RULES for name in re.findall(r"anaume_\w+", rule["expr"]))


def test_every_query_of_the_dashboard_returns_data(prometheus, without_data):
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    needs = [(target["expr"], re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) for target in targets]
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            needs.append((selector, [label]))
    assert not without_data(expression for expression, _ in needs)
    # A fallback such as "or vector(0)" would hide a misspelled metric.
    assert not without_data(name for expression, _ in needs for name in re.findall(r"anaume_\w+", expression))
    for expression, labels in needs:
        assert all(set(labels) <= set(series) for series in query(prometheus, expression)), expression
    by_caller = [expression for expression, labels in needs if "caller" in labels]
    assert not without_data(
        f'({expression}) and on (caller) label_replace(vector(1), "caller", "{name}", "", "")'
        for expression in by_caller
        for name in CALLERS
    )
