"""Settings, from flags first and then the environment. docs/configuration.md describes each."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    HttpUrl,
    PrivateAttr,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from anaume.cpus import usable_cpus
from anaume.errors import AnaumeError
from anaume.keys_file import NamedKey, read_keys_file

# The longest that a Batch Transform job can be told to wait for an answer.
_TRANSFORM_SECONDS = 3600
# A GPU takes about as long over a batch that is this many times larger.
_GPU_SCALE = 8
_KEY_VARIABLES = ("ANAUME_API_KEYS", "ANAUME_KEYS_FILE", "ANAUME_ADMIN_KEY")


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    entries = [entry.strip() for entry in value.split(",") if entry.strip()]
    if not entries:
        # A botched list of keys must not quietly open the service.
        raise ValueError("lists nothing; give comma-separated values, or unset it")
    return entries


def _range(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (ends := re.fullmatch(r"([0-9]+)-([0-9]+)", value.strip())):
        raise ValueError("must be two ports, as in 9000-9999")
    return ends.groups()


def _one_url(value: Any) -> Any:
    if isinstance(value, str) and re.search(r"[,\s]\s*https?://|^[^/]*//[^/]*,|,\s*[\w.-]+:[0-9]+", value.strip()):
        raise ValueError("must be one URL; to use several model servers, put a load balancer in front of them")
    return value


def _not_a_service_link(value: Any) -> Any:
    """For a Service named anaume-metrics, Kubernetes sets ANAUME_METRICS_PORT to its address, in every pod."""
    return None if isinstance(value, str) and re.match(r"(tcp|udp|sctp)://", value) else value


def _level(value: str) -> str:
    if value.lower() not in ("debug", "info", "warning", "error", "critical"):
        raise ValueError("must be debug, info, warning, error or critical")
    return value.upper()


Port = Annotated[int, Field(ge=1, le=65535)]
OptionalPort = Annotated[Port | None, BeforeValidator(_not_a_service_link)]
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
    admin_key: SecretStr | None = None
    multi_model: bool = Field(False, validation_alias="SAGEMAKER_MULTI_MODEL")
    transform_job: bool = Field(False, validation_alias="SAGEMAKER_BATCH")

    @property
    def deadline_seconds(self) -> float:
        return _TRANSFORM_SECONDS if self.transform_job else self.request_timeout

    @model_validator(mode="before")
    @classmethod
    def _no_key_is_empty(cls, given: Any) -> Any:
        """Any other empty variable counts as unset. A secret that went missing must not open the service that way."""
        for name, value in os.environ.items():
            if name.upper() in _KEY_VARIABLES and not value.strip():
                raise AnaumeError(f"Bad setting. {name}: is set but empty. Give it a value, or unset it to do without.")
        return given


class GatewaySettings(TierSettings):
    port: Port = Field(8080, validation_alias="PORT")
    endpoint_url: Annotated[HttpUrl, BeforeValidator(_one_url)] = Field(
        HttpUrl("http://127.0.0.1:8000/inferences"), validation_alias="ENDPOINT_URL"
    )
    workers: Count = Field(default_factory=lambda: min(8, max(2, usable_cpus() // 2)), validation_alias="NUM_WORKER")
    api_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    keys_file: Path | None = None
    cors_origins: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    keep_alive: Count = 75
    management_port: OptionalPort = None
    metrics_port: OptionalPort = None
    _named_keys: list[NamedKey] = PrivateAttr([])

    @property
    def named_keys(self) -> list[NamedKey]:
        return self._named_keys

    @property
    def key_count(self) -> int:
        return len(self.api_keys) + len(self._named_keys)

    @property
    def ports(self) -> list[int]:
        return [port for port in (self.port, self.management_port, self.metrics_port) if port]

    @model_validator(mode="after")
    def _ports_agree(self) -> "GatewaySettings":
        if len(set(self.ports)) < len(self.ports):
            raise AnaumeError("Bad setting. PORT, ANAUME_MANAGEMENT_PORT and ANAUME_METRICS_PORT must all differ.")
        if self.management_port and not self.admin_key:
            raise AnaumeError("Bad setting. ANAUME_MANAGEMENT_PORT needs ANAUME_ADMIN_KEY, which guards it.")
        return self

    @model_validator(mode="after")
    def _read_keys(self) -> "GatewaySettings":
        try:
            self._named_keys = read_keys_file(self.keys_file) if self.keys_file else []
        except ValueError as error:
            raise AnaumeError(f"Bad setting. ANAUME_KEYS_FILE: {error}.") from None
        for key, caller in self._named_keys:
            if key in (*self.api_keys, self.admin_key):
                raise AnaumeError(
                    f"Bad setting. ANAUME_KEYS_FILE: the key in [keys.{caller.name}] is also in ANAUME_API_KEYS or "
                    "ANAUME_ADMIN_KEY; keep it in one place."
                )
        return self


class SageMakerPorts(BaseSettings):
    """What SageMaker allows a container that shares its host with others."""

    model_config = TierSettings.model_config

    port: Port | None = Field(None, validation_alias="SAGEMAKER_BIND_TO_PORT")
    safe_range: Annotated[tuple[Port, Port] | None, NoDecode, BeforeValidator(_range)] = Field(
        None, validation_alias="SAGEMAKER_SAFE_PORT_RANGE"
    )


class EngineSettings(BaseSettings):
    model_config = TierSettings.model_config

    threads: Count = Field(default_factory=usable_cpus)
    replicas: Count = 1
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")
    require_accelerator: bool = False
    batch_tokens: Count = 512  # On a CPU, other budgets are no faster.
    queue_tokens: Count = 16_384
    cache_size: Annotated[int, Field(ge=0)] = 10_000
    hang_timeout: Seconds = 30

    @model_validator(mode="after")
    def _scale_for_a_gpu(self) -> "EngineSettings":
        for name in {"batch_tokens", "queue_tokens"} - self.model_fields_set if self.device != "cpu" else ():
            setattr(self, name, _GPU_SCALE * getattr(self, name))
        return self


class StoreSettings(EngineSettings):
    default_model: str | None = None
    memory_budget: Annotated[ByteSize, Field(ge=1)] | None = None


class ModelServerSettings(TierSettings, StoreSettings):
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
