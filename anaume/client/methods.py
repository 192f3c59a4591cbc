"""The methods that every client has, whatever answers them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, Literal, cast, overload

from typing_extensions import Self, Unpack

from anaume.api.correct import CorrectAnswer
from anaume.api.fill import FillAnswer
from anaume.api.rank import RankAnswer
from anaume.api.score import ScoreAnswer
from anaume.api.service import Info, Token
from anaume.api.sparse import SparseAnswer
from anaume.client.many import Call, Calls, correct_calls, info_call, many_calls, next_step, one_call
from anaume.client.options import (
    CorrectOptions,
    FillOptions,
    ManyCorrections,
    ManyFills,
    ManyRanks,
    ManyScores,
    ManyVectors,
    RankOptions,
    ScoreOptions,
    SparseOptions,
)
from anaume.errors import ServiceError

Items = Iterable[object]
No = Literal[False]


class Methods(ABC):
    def fill(self, text: str, **options: Unpack[FillOptions]) -> FillAnswer:
        """The candidates for each blank."""
        return cast(FillAnswer, self._call(one_call("fill", text, options)))

    def score(self, text: str, **options: Unpack[ScoreOptions]) -> ScoreAnswer:
        """How likely the text is, and each of its tokens."""
        return cast(ScoreAnswer, self._call(one_call("score", text, options)))

    def rank(self, texts: Sequence[str], **options: Unpack[RankOptions]) -> RankAnswer:
        """The texts in order, the most likely first."""
        return cast(RankAnswer, self._call(one_call("rank", texts, options)))

    def correct(self, text: str, **options: Unpack[CorrectOptions]) -> CorrectAnswer:
        """The text with mistaken characters or words repaired. It can be of any length."""
        return cast(CorrectAnswer, self._run(correct_calls(text, options))[0])

    def sparse(self, text: str, **options: Unpack[SparseOptions]) -> SparseAnswer:
        """The text's sparse vector, for search."""
        return cast(SparseAnswer, self._call(one_call("sparse", text, options)))

    def tokenize(self, text: str, *, model: str | None = None) -> list[Token]:
        return cast(list[Token], (self._call(one_call("tokenize", text, {"model": model}))).tokens)

    def info(self) -> Info:
        return cast(Info, self._call(info_call()))

    @overload
    def fill_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyFills]
    ) -> list[FillAnswer]: ...
    @overload
    def fill_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyFills]
    ) -> list[FillAnswer | ServiceError]: ...
    def fill_many(self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyFills]) -> list[Any]:
        """`fill` for each item, which is a text or a request's fields. The options apply to them all."""
        return self._run(many_calls("fill", requests, return_errors, options))

    @overload
    def score_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyScores]
    ) -> list[ScoreAnswer]: ...
    @overload
    def score_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyScores]
    ) -> list[ScoreAnswer | ServiceError]: ...
    def score_many(self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyScores]) -> list[Any]:
        """`score` for each item, which is a text or a request's fields. The options apply to them all."""
        return self._run(many_calls("score", requests, return_errors, options))

    @overload
    def rank_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyRanks]
    ) -> list[RankAnswer]: ...
    @overload
    def rank_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyRanks]
    ) -> list[RankAnswer | ServiceError]: ...
    def rank_many(self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyRanks]) -> list[Any]:
        """`rank` for each item, which is a list of texts or a request's fields. The options apply to them all."""
        return self._run(many_calls("rank", requests, return_errors, options))

    @overload
    def correct_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyCorrections]
    ) -> list[CorrectAnswer]: ...
    @overload
    def correct_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyCorrections]
    ) -> list[CorrectAnswer | ServiceError]: ...
    def correct_many(
        self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyCorrections]
    ) -> list[Any]:
        """`correct` for each item, which is a text or a request's fields. The options apply to them all."""
        return self._run(many_calls("correct", requests, return_errors, options))

    @overload
    def sparse_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyVectors]
    ) -> list[SparseAnswer]: ...
    @overload
    def sparse_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyVectors]
    ) -> list[SparseAnswer | ServiceError]: ...
    def sparse_many(self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyVectors]) -> list[Any]:
        """`sparse` for each item, which is a text or a request's fields. The options apply to them all."""
        return self._run(many_calls("sparse", requests, return_errors, options))

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _call(self, call: Call) -> Any:
        """Every failure is a ServiceError."""

    def _run(self, calls: Calls) -> list[Any]:
        outcome = None
        with closing(calls):
            while not isinstance(step := next_step(calls, outcome), list):
                try:
                    outcome = self._call(step)
                except ServiceError as error:
                    outcome = error
        return step


class AsyncMethods(ABC):
    async def fill(self, text: str, **options: Unpack[FillOptions]) -> FillAnswer:
        """The candidates for each blank."""
        return cast(FillAnswer, await self._call(one_call("fill", text, options)))

    async def score(self, text: str, **options: Unpack[ScoreOptions]) -> ScoreAnswer:
        """How likely the text is, and each of its tokens."""
        return cast(ScoreAnswer, await self._call(one_call("score", text, options)))

    async def rank(self, texts: Sequence[str], **options: Unpack[RankOptions]) -> RankAnswer:
        """The texts in order, the most likely first."""
        return cast(RankAnswer, await self._call(one_call("rank", texts, options)))

    async def correct(self, text: str, **options: Unpack[CorrectOptions]) -> CorrectAnswer:
        """The text with mistaken characters or words repaired. It can be of any length."""
        return cast(CorrectAnswer, (await self._run(correct_calls(text, options)))[0])

    async def sparse(self, text: str, **options: Unpack[SparseOptions]) -> SparseAnswer:
        """The text's sparse vector, for search."""
        return cast(SparseAnswer, await self._call(one_call("sparse", text, options)))

    async def tokenize(self, text: str, *, model: str | None = None) -> list[Token]:
        return cast(list[Token], (await self._call(one_call("tokenize", text, {"model": model}))).tokens)

    async def info(self) -> Info:
        return cast(Info, await self._call(info_call()))

    @overload
    async def fill_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyFills]
    ) -> list[FillAnswer]: ...
    @overload
    async def fill_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyFills]
    ) -> list[FillAnswer | ServiceError]: ...
    async def fill_many(
        self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyFills]
    ) -> list[Any]:
        """`fill` for each item, which is a text or a request's fields. The options apply to them all."""
        return await self._run(many_calls("fill", requests, return_errors, options))

    @overload
    async def score_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyScores]
    ) -> list[ScoreAnswer]: ...
    @overload
    async def score_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyScores]
    ) -> list[ScoreAnswer | ServiceError]: ...
    async def score_many(
        self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyScores]
    ) -> list[Any]:
        """`score` for each item, which is a text or a request's fields. The options apply to them all."""
        return await self._run(many_calls("score", requests, return_errors, options))

    @overload
    async def rank_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyRanks]
    ) -> list[RankAnswer]: ...
    @overload
    async def rank_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyRanks]
    ) -> list[RankAnswer | ServiceError]: ...
    async def rank_many(
        self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyRanks]
    ) -> list[Any]:
        """`rank` for each item, which is a list of texts or a request's fields. The options apply to them all."""
        return await self._run(many_calls("rank", requests, return_errors, options))

    @overload
    async def correct_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyCorrections]
    ) -> list[CorrectAnswer]: ...
    @overload
    async def correct_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyCorrections]
    ) -> list[CorrectAnswer | ServiceError]: ...
    async def correct_many(
        self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyCorrections]
    ) -> list[Any]:
        """`correct` for each item, which is a text or a request's fields. The options apply to them all."""
        return await self._run(many_calls("correct", requests, return_errors, options))

    @overload
    async def sparse_many(
        self, requests: Items, *, return_errors: No = False, **options: Unpack[ManyVectors]
    ) -> list[SparseAnswer]: ...
    @overload
    async def sparse_many(
        self, requests: Items, *, return_errors: bool, **options: Unpack[ManyVectors]
    ) -> list[SparseAnswer | ServiceError]: ...
    async def sparse_many(
        self, requests: Items, *, return_errors: bool = False, **options: Unpack[ManyVectors]
    ) -> list[Any]:
        """`sparse` for each item, which is a text or a request's fields. The options apply to them all."""
        return await self._run(many_calls("sparse", requests, return_errors, options))

    @abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    async def _call(self, call: Call) -> Any:
        """Every failure is a ServiceError."""

    async def _run(self, calls: Calls) -> list[Any]:
        outcome = None
        with closing(calls):
            while not isinstance(step := next_step(calls, outcome), list):
                try:
                    outcome = await self._call(step)
                except ServiceError as error:
                    outcome = error
        return step
