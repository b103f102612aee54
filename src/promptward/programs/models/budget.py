"""Hard limits on a run, checked before each request.

Each distinct request counts once, even on a cache hit. A run is therefore deterministic regardless of the cache's
contents, and rerunning an interrupted run replays it from the cache at no cost and then continues.
"""

import math
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple, Self, TypedDict

from pydantic import Field

from promptward.common.records import Record
from promptward.errors import BudgetExceededError, InvalidBudgetError
from promptward.programs.models.usage import Usage

_AMOUNT_LIMIT_NAMES = ("max_calls", "max_tokens", "max_usd")


class Limits(Record):
    max_calls: int | None = Field(default=None, ge=1)
    max_tokens: int | None = Field(default=None, ge=1)
    max_usd: float | None = Field(default=None, gt=0)
    max_seconds: float | None = Field(default=None, gt=0)

    @classmethod
    def parse_or_default(cls, options: Mapping[str, object], default: Self) -> Self:
        """Parse `options`, or return `default` if every option is None. A limit of 0 is an error."""
        return cls.parse(options, "The limit") if any(value is not None for value in options.values()) else default

    def require_any_limit(self, operation: str) -> None:
        if not any(getattr(self, name) for name in Limits.model_fields):
            raise InvalidBudgetError(
                f"{operation} needs a limit: --max-calls, --max-tokens, --max-usd or --max-seconds."
            )


class BudgetAmount(NamedTuple):
    """Consumption in the units of `_AMOUNT_LIMIT_NAMES`, in the same order."""

    call_count: float = 0
    token_count: float = 0
    cost_usd: float = 0

    def plus(self, other: BudgetAmount, factor: int = 1) -> BudgetAmount:
        return BudgetAmount(*(left + factor * right for left, right in zip(self, other, strict=True)))


class UsageTotals(TypedDict):
    calls: int
    tokens: int | None
    cost_usd: float | None


class Budget:
    """Thread-safe accounting for one run. `counted` includes cache hits, and `paid` does not."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()
        self.paid = Usage()
        self.counted = BudgetAmount()
        self.segment_paid = Usage()
        self.segment_uncached = Usage()  # what the segment would have used with no cached reply
        self._reserved = BudgetAmount()
        self._in_flight_count = 0
        self._counted_keys: set[str] = set()
        self._caps = BudgetAmount(*(getattr(self.limits, name) or math.inf for name in _AMOUNT_LIMIT_NAMES))
        self._deadline = time.monotonic() + (self.limits.max_seconds or math.inf)
        self._condition = threading.Condition()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def fraction_used(self) -> float:
        return min(1, max(self._compute_fractions_used().values()))

    @property
    def nearest_limit(self) -> str:
        fractions = self._compute_fractions_used()
        return max(fractions, key=fractions.__getitem__)

    def start_segment(self) -> None:
        """Restart `segment_paid` and `segment_uncached`, for the next of several runs that share the limits."""
        self.segment_paid = Usage()
        self.segment_uncached = Usage()

    def get_usage_totals(self) -> UsageTotals:
        return {"calls": self.paid.calls, "tokens": self.paid.tokens, "cost_usd": self.paid.cost_usd}

    def reserve(self, key: str, ceiling: BudgetAmount) -> BudgetAmount:
        """Reserve `ceiling`, a request's maximum consumption, and return the reserved amount."""
        with self._condition:
            self.check_deadline()
            if key in self._counted_keys:
                ceiling = BudgetAmount()
            # In-flight requests usually consume less than their reservation, so wait for them before failing.
            while self._find_exceeded_limit(self.counted.plus(self._reserved).plus(ceiling)):
                if not self._in_flight_count:
                    raise BudgetExceededError(self._find_exceeded_limit(self.counted.plus(ceiling)) or "max_calls")
                self._condition.wait()
            self._reserved = self._reserved.plus(ceiling)
            self._in_flight_count += 1
            return ceiling

    def settle_reservation(
        self, key: str, reserved: BudgetAmount, usage: Usage | None, *, is_forfeited: bool = False
    ) -> None:
        """Replace the `reserved` amount with the actual `usage`, which is None if the request failed.

        With `is_forfeited`, the failed request may have been billed, so the whole reservation is counted.
        """
        with self._condition:
            self._in_flight_count -= 1
            self._reserved = self._reserved.plus(reserved, factor=-1) if self._in_flight_count else BudgetAmount()
            if is_forfeited:
                self.counted = self.counted.plus(reserved)
            if usage and reserved.call_count:
                self._counted_keys.add(key)
                self.segment_uncached = self.segment_uncached.plus(usage)
                tokens = reserved.token_count if usage.tokens is None else usage.tokens
                cost = reserved.cost_usd if usage.cost_usd is None else usage.cost_usd
                self.counted = self.counted.plus(BudgetAmount(1, tokens, cost))
            if usage and usage.seconds is not None:
                self.paid = self.paid.plus(usage)
                self.segment_paid = self.segment_paid.plus(usage)
            self._condition.notify_all()

    def has_counted(self, key: str) -> bool:
        return key in self._counted_keys

    def check_deadline(self, required_seconds: float = 0) -> None:
        if self.seconds_left <= required_seconds:
            raise BudgetExceededError("max_seconds")

    def _compute_fractions_used(self) -> dict[str, float]:
        fractions = {
            name: used / cap for name, used, cap in zip(_AMOUNT_LIMIT_NAMES, self.counted, self._caps, strict=True)
        }
        seconds = self.limits.max_seconds
        return fractions | {"max_seconds": 1 - self.seconds_left / seconds if seconds else 0}

    def _find_exceeded_limit(self, amount: BudgetAmount) -> str | None:
        return next(
            (name for name, used, cap in zip(_AMOUNT_LIMIT_NAMES, amount, self._caps, strict=True) if used > cap), None
        )
