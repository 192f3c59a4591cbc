"""A client for the management calls."""

from typing import TypeVar

from pydantic import TypeAdapter

from anaume.api.service import StoredModel, StoredModels
from anaume.client.many import Call
from anaume.client.remote import Client
from anaume.client.values import encoded
from anaume.errors import AnaumeError, ServiceError, Unauthorized

T = TypeVar("T")


class Management(Client):
    """It never retries, as a change whose reply was lost may have been made. Loading is slow, so it has no timeout."""

    def __init__(self, url: str, admin_key: str | None) -> None:
        super().__init__(url, api_key=admin_key, timeout=0, retries=0)

    def versions(self) -> StoredModels:
        return self._manage("models?all=true", None, StoredModels)

    def change(self, change: str, model: str) -> StoredModel:
        return self._manage(change, encoded({"model": model}), StoredModel)

    def _manage(self, route: str, body: bytes | None, answer_type: type[T]) -> T:
        try:
            answer: T = self._call(Call(f"admin/{route}", body, TypeAdapter(answer_type)))
        except ServiceError as error:
            if error.code == Unauthorized.code:
                raise AnaumeError("Set ANAUME_ADMIN_KEY to the admin key that the service was started with.") from None
            raise
        return answer
