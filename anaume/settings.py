"""Settings, from flags first and then the environment. docs/configuration.md describes each."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from anaume.cpus import usable_cpus
from anaume.errors import AnaumeError


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    entries = [entry.strip() for entry in value.split(",") if entry.strip()]
    if not entries:
        # A botched list of keys must not quietly open the service.
        raise ValueError("lists nothing; give comma-separated values, or unset it")
    return entries


def _level(value: str) -> str:
    if value.lower() not in ("debug", "info", "warning", "error", "critical"):
        raise ValueError("must be debug, info, warning, error or critical")
    return value.upper()


Port = Annotated[int, Field(ge=1, le=65535)]
Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class TierSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANAUME_", env_ignore_empty=True)

    host: str = Field("127.0.0.1", validation_alias="HOST")
    port: Port
    log_level: Annotated[str, AfterValidator(_level)] = Field("INFO", validation_alias="LOG_LEVEL")
    log_format: Literal["auto", "json", "text"] = "auto"
    request_timeout: Seconds = 55
    drain_timeout: Count = 25


class GatewaySettings(TierSettings):
    port: Port = Field(8080, validation_alias="PORT")
    endpoint_url: HttpUrl = Field(HttpUrl("http://127.0.0.1:8000/inferences"), validation_alias="ENDPOINT_URL")
    workers: Count = Field(default_factory=lambda: min(8, max(2, usable_cpus() // 2)), validation_alias="NUM_WORKER")
    api_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    cors_origins: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    keep_alive: Count = 75


class EngineSettings(BaseSettings):
    model_config = TierSettings.model_config

    threads: Count = Field(default_factory=usable_cpus)
    replicas: Count = 1
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")
    require_accelerator: bool = False
    batch_tokens: Count = 512
    queue_tokens: Count = 16_384
    cache_size: Annotated[int, Field(ge=0)] = 10_000
    hang_timeout: Seconds = 30


class ModelServerSettings(TierSettings, EngineSettings):
    port: Port = Field(8000, validation_alias="PORT")


S = TypeVar("S", bound=BaseSettings)


def load_settings(kind: type[S], **flags: object) -> S:
    """Read the environment. Flags that are not None take precedence."""
    given: dict[str, Any] = {
        str(kind.model_fields[name].validation_alias or name): value
        for name, value in flags.items()
        if value is not None
    }
    try:
        return kind(**given)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0])
            variable = name if name.isupper() else f"ANAUME_{name.upper()}"
            problems.append(f"{variable}: {problem['msg'].removeprefix('Value error, ')}")
        raise AnaumeError(f"Bad setting. {'; '.join(problems)}.") from None
