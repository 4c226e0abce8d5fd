"""A saver or store that is opened later, so that `async with` can do it off the event loop.

Until then the object belongs to a subclass that intercepts every attribute. `__getattr__` would not
do: LangGraph's base classes have defaults for `serde` and `ttl_config`, which would be used in
place of the caller's. Opening restores the real class, so later calls cost nothing extra.
"""

import asyncio
import threading
from contextlib import suppress
from typing import Any, TypeVar

from edgeckpt.system import background

T = TypeVar("T")


def unopened(cls: type[T], /, *arguments: Any, **options: Any) -> T:
    """`cls(*arguments, **options)`, whose `__init__` waits for `async with` or any other use.

    If `__init__` raises, that use gets the error, and the next one tries again.
    """
    real: Any = cls
    lock = threading.RLock()  # other threads wait for `__init__`, while its own thread passes
    is_opening = False

    def ensure_open(self: Any) -> None:
        nonlocal is_opening
        with lock:
            if is_opening or type(self) is real:
                return
            try:
                is_opening = True
                real.__init__(self, *arguments, **options)
                object.__setattr__(self, "__class__", real)
            finally:
                is_opening = False

    def close_once_open(self: Any) -> None:
        with suppress(Exception):  # the opening failed, and nobody waits for its error
            self.close()

    class Unopened(real):  # type: ignore[misc]
        __slots__ = ()

        def __getattribute__(self, name: str) -> Any:
            if name not in ("__class__", "__aenter__", "__aexit__"):
                ensure_open(self)
            return real.__getattribute__(self, name)

        def __setattr__(self, name: str, value: Any) -> None:
            ensure_open(self)
            real.__setattr__(self, name, value)

        async def __aenter__(self) -> Any:
            try:
                await asyncio.to_thread(ensure_open, self)
            except asyncio.CancelledError:  # the thread goes on, and no `__aexit__` will follow
                background.start(lambda: close_once_open(self), "edgeckpt-close")
                raise
            return await real.__aenter__(self)

    for name in "__module__", "__name__", "__qualname__":
        setattr(Unopened, name, getattr(cls, name))
    instance: T = real.__new__(Unopened, *arguments, **options)
    return instance
