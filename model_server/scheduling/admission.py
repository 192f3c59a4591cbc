"""The one rule that admits a request: its lane has room, and it would finish by its deadline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from anaume.errors import LimitExceeded, Overloaded
from model_server.scheduling.ticket import Lane, Runner, Ticket

# A forecast may fill this part of a request's time, and an advised size this part of that, because speeds drift.
_MARGIN = 0.85
# The work ahead counts this many times, so that a request is still on time if one more caller becomes busy.
_CAUTION = 2
# One request takes at most this part of a lane's room, so that a lane always has room for several.
_LARGEST_PART = 1 / 8

Advice = Callable[[float], str]
"""Says, in the caller's own units, how much would fit if this part of the request's tokens would."""


@dataclass
class _Load:
    """What one lane holds at one model. The tickets are in their order of arrival."""

    rooms: dict[Ticket, float] = field(default_factory=dict)
    room: float = 0
    tokens: int = 0


def check_possible(seconds: float, timeout: float, advice: Advice) -> None:
    """Refuses work that even an idle service could not do in time."""
    if seconds > _MARGIN * timeout:
        cause = f"The request is about {seconds:,.2f} s of work, and its deadline is {timeout:g} s."
        raise LimitExceeded(cause + advice(_MARGIN**2 * timeout / seconds))


class Admission:
    def __init__(self, queue_tokens: int, clock: Callable[[], float]) -> None:
        self._capacity, self._clock = queue_tokens, clock
        self._loads: dict[Runner, dict[Lane, _Load]] = {}
        """Only the models and lanes that are busy."""

    @property
    def tokens(self) -> int:
        return sum(load.tokens for lanes in list(self._loads.values()) for load in list(lanes.values()))

    @property
    def backlog_seconds(self) -> float:
        return sum(load.tokens * model.speed.now for model, lanes in self._loads.items() for load in lanes.values())

    def admit(self, ticket: Ticket, advice: Advice, delay: float) -> None:
        """Raises unless the request is admitted. `delay` is the time until the hardware can begin another batch."""
        alone = sum(tokens * model.speed.best for model, tokens in ticket.tokens.items())
        check_possible(alone, ticket.terms.timeout, advice)
        wait, own, is_full = 0.0, 0.0, False
        for model, tokens in ticket.tokens.items():
            ahead = self._loads.get(model, {}).get(ticket.lane) or _Load()
            lanes = {ticket.lane, *self._loads.get(model, ())}
            share = ticket.lane.caller.weight / sum(caller.weight for caller in {lane.caller for lane in lanes})
            # Busy models get equal time, callers share a model by weight, and a caller's two lanes share equally.
            turns = len({model, *self._loads}) * sum(lane.caller == ticket.lane.caller for lane in lanes) / share
            # But the others can take no more time than their work needs.
            others = _CAUTION * (self.backlog_seconds - ahead.tokens * model.speed.now)
            before, after = (
                min(count * model.speed.now * turns, count * model.speed.now + others)
                for count in (ahead.tokens, ahead.tokens + tokens)
            )
            # An interactive request is read in one go when its turn comes.
            wait, own = wait + before, own + (after - before if ticket.is_bulk else tokens * model.speed.now)
            is_full |= ahead.room >= self._capacity * share
        if is_full:
            raise Overloaded(wait)
        if own > (available := _MARGIN * (ticket.terms.deadline - self._clock() - delay) - _CAUTION * wait):
            cause = "It would not finish in time beside the work in the queue."
            raise Overloaded(wait, cause + advice(_MARGIN * available / own if available > 0 else 0))
        for model, tokens in ticket.tokens.items():
            load = self._loads.setdefault(model, {}).setdefault(ticket.lane, _Load())
            load.rooms[ticket] = room = min(ticket.size, self._capacity * _LARGEST_PART)
            load.room, load.tokens = load.room + room, load.tokens + tokens

    def set_tokens(self, ticket: Ticket, model: Runner, tokens: int) -> None:
        if (load := self._loads.get(model, {}).get(ticket.lane)) and ticket in load.rooms:
            load.tokens += tokens - ticket.tokens[model]
            ticket.tokens[model] = tokens

    def release(self, ticket: Ticket) -> None:
        for model, tokens in ticket.tokens.items():
            load = (lanes := self._loads[model])[ticket.lane]
            load.room, load.tokens = load.room - load.rooms.pop(ticket), load.tokens - tokens
            if not load.rooms:
                del lanes[ticket.lane]
            if sum(each.tokens for each in lanes.values()) < model.packer.capacity:
                model.speed.reset()
            if not lanes:
                del self._loads[model]

    def hopeless(self) -> Iterator[Ticket]:
        """Those that would now be late even if their lane had the hardware to itself. They only delay the rest."""
        now = self._clock()
        for model, lanes in self._loads.items():
            for load in lanes.values():
                ahead = 0
                for ticket in load.rooms:
                    if (ahead + ticket.tokens[model]) * model.speed.now * _MARGIN > ticket.terms.deadline - now:
                        yield ticket
                    else:
                        ahead += ticket.tokens[model]
