"""The user's retention settings. `rules` turns them into what a sweep does."""

import json
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from typing_extensions import Self

from edgeckpt.errors import InputError
from edgeckpt.storage.space import MIN_CAP
from edgeckpt.storage.timeline import ClockName, require_clock


@dataclass(frozen=True)
class Retention:
    """Policies for an `EdgeSaver`, alone or combined. docs/retention.md explains each."""

    keep_last: int | None = None
    ttl: timedelta | None = None
    on_expiry: Literal["delete", "keep_latest"] = "delete"
    max_bytes: int | None = None
    sweep_interval: timedelta = timedelta(minutes=5)
    sweep_limit: int | None = None  # the most threads that one sweep lets expire
    clock: ClockName = "uptime"  # "calendar" counts the time with the power off towards `ttl` too

    def __post_init__(self) -> None:
        for name in ("keep_last", "sweep_limit"):
            if (count := getattr(self, name)) is not None:
                require_count(name, count)
        if self.ttl is not None:
            _require_period("ttl", self.ttl)
        _require_period("sweep_interval", self.sweep_interval)
        if self.on_expiry not in ("delete", "keep_latest"):
            raise InputError(f'on_expiry is {self.on_expiry!r}. Give "delete" or "keep_latest".')
        require_cap(self.max_bytes)
        require_clock(self.clock)

    @classmethod
    def from_langgraph_json(cls, path: str | os.PathLike[str] = "langgraph.json") -> Self:
        """The policy in that file's `checkpointer.ttl`. Without the block, one that keeps all."""
        try:
            with open(os.path.expanduser(path), "rb") as file:
                settings = json.loads(file.read())  # given bytes, it detects UTF-16 and a BOM
            block = _object(_object(_object(settings).get("checkpointer")).get("ttl"))
            if unknown := sorted(block.keys() - _JSON_NAMES.keys()):
                raise InputError(f"checkpointer.ttl has {unknown}. It takes {list(_JSON_NAMES)}.")
            options: dict[str, Any] = {
                _JSON_NAMES[key]: _minutes(key, value) if key in _IN_MINUTES else value
                for key, value in block.items()
                if value is not None
            }
            return cls(**options)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} gives no retention policy: {error}") from error


_JSON_NAMES = {
    "strategy": "on_expiry",
    "default_ttl": "ttl",
    "sweep_interval_minutes": "sweep_interval",
    "sweep_limit": "sweep_limit",
}
_IN_MINUTES = ("default_ttl", "sweep_interval_minutes")


def require_count(name: str, count: object) -> None:
    if type(count) is not int or count < 1:
        raise InputError(f"{name} is {count!r}. Give a whole number, 1 or more.")


def require_cap(max_bytes: object) -> None:
    if max_bytes is not None and (type(max_bytes) is not int or not MIN_CAP <= max_bytes < 2**63):
        raise InputError(
            f"max_bytes is {max_bytes!r}. Give a whole number, at least {MIN_CAP:,}: "
            "an empty database and the room for deleting take half of that."
        )


def _require_period(name: str, period: object) -> None:
    if not isinstance(period, timedelta) or period <= timedelta(0):
        raise InputError(f"{name} is {period!r}. Give a timedelta above zero.")


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"an object was expected in place of {value!r}.")
    return value or {}


def _minutes(key: str, value: Any) -> timedelta:
    if type(value) not in (int, float) or not 0 < value < 1e12:
        raise InputError(f"{key} is {value!r}. Give a number of minutes above zero.")
    return timedelta(minutes=value)
