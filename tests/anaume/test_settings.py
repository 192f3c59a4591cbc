import pytest

from anaume.errors import AnaumeError
from anaume.settings import GatewaySettings, ModelServerSettings, load_settings


def test_flags_come_before_the_environment(monkeypatch):
    monkeypatch.setenv("PORT", "1234")
    monkeypatch.setenv("NUM_WORKER", "3")
    monkeypatch.setenv("ANAUME_API_KEYS", "a, b,")
    assert load_settings(GatewaySettings, port=None).port == 1234
    settings = load_settings(GatewaySettings, port=99)
    assert (settings.port, settings.workers) == (99, 3)
    assert [key.get_secret_value() for key in settings.api_keys] == ["a", "b"]


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (GatewaySettings, "PORT", "http"),
        (GatewaySettings, "LOG_LEVEL", "loud"),
        (GatewaySettings, "ENDPOINT_URL", "model:8000"),
        (GatewaySettings, "ENDPOINT_URL", "http://a:8000/inferences,http://b:8000/inferences"),
        (GatewaySettings, "ENDPOINT_URL", "http://a/inferences, b:8000/inferences"),
        (GatewaySettings, "ENDPOINT_URL", "http://a,b/inferences"),
        (GatewaySettings, "ANAUME_API_KEYS", " , "),
        (ModelServerSettings, "ANAUME_THREADS", "0"),
        (ModelServerSettings, "ANAUME_REQUEST_TIMEOUT", "nan"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, kind, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(AnaumeError, match=f"Bad setting. {name}: "):
        load_settings(kind)


@pytest.mark.parametrize("value", ["", " \n"])
@pytest.mark.parametrize("name", ["ANAUME_API_KEYS", "ANAUME_KEYS_FILE", "ANAUME_ADMIN_KEY"])
@pytest.mark.parametrize("kind", [GatewaySettings, ModelServerSettings])
def test_a_key_setting_that_is_empty_stops_the_start(monkeypatch, kind, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(AnaumeError, match=f"{name}: is set but empty"):
        load_settings(kind)


def test_any_other_empty_setting_counts_as_unset(monkeypatch):
    monkeypatch.setenv("PORT", "")
    assert load_settings(GatewaySettings).port == 8080


def test_the_addresses_that_kubernetes_gives_for_services_are_no_settings(monkeypatch):
    for service in ("ANAUME", "ANAUME_METRICS", "ANAUME_MANAGEMENT"):
        monkeypatch.setenv(f"{service}_PORT", "tcp://127.0.0.9:8082")
    assert load_settings(GatewaySettings).ports == [8080]
