"""Running the steps of a check in a child process, since a damaged file can crash or hang LMDB.

The child gets no key: it asks the parent, whose cipher answers.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from typing import Any

from edgeckpt.errors import EdgeError
from edgeckpt.storage import Cipher, Codec, Database
from edgeckpt.storage.locks import DirectoryLock
from edgeckpt.system import worker
from edgeckpt.tools.check import steps

TIMEOUT = 60  # seconds in which a step neither ends nor reads a block, until it counts as hung
_PROGRAM = f"from {__name__} import serve; serve()"


@contextmanager
def step_runner(path: str, cipher: Cipher | None) -> Iterator[Callable[..., Any]]:
    """Gives a function like `steps.run`, for which a crash or a hang is one more `StepFailed`."""

    def use_cipher(method: str, *arguments: Any) -> Any:
        with suppress(Exception):  # the child reports a wrong key
            answer = getattr(cipher, method)(*arguments)
            return answer if method == "encrypt" else bytes(answer)
        return None

    def run(*step_and_arguments: Any) -> Any:
        try:
            return child.call(*step_and_arguments)
        except worker.Crashed as crash:
            raise steps.StepFailed(f"reading it crashes LMDB ({crash})") from None
        except worker.Hung:
            raise steps.StepFailed("reading it hangs LMDB") from None
        except worker.Stopped as cause:
            raise EdgeError(
                f"{path}: the process that checks it could not run to its end ({cause}). "
                f"See that {sys.executable} starts and has enough memory, and check again."
            ) from cause

    with closing(worker.Worker(_PROGRAM, (path, cipher is not None), use_cipher, TIMEOUT)) as child:
        yield run


class _ParentCipher:
    def __init__(self, parent: worker.Parent) -> None:
        self._parent = parent

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        """To measure a row that is still in the write-ahead log."""
        name, ciphertext = self._ask("encrypt", plaintext)
        return name, ciphertext

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        return bytes(self._ask("decrypt", ciphername, bytes(ciphertext)))

    def _ask(self, *question: Any) -> Any:
        if (answer := self._parent.ask(*question)) is None:
            raise ValueError("the cipher refused it")
        return answer


class _WatchedCodec(Codec):
    """A large thread on a slow card takes long, so each block that is read restarts the timeout."""

    def __init__(self, parent: worker.Parent) -> None:
        path, has_cipher = parent.setup
        super().__init__(path, _ParentCipher(parent) if has_cipher else None)
        self._parent = parent

    def decode(self, encoded: bytes | memoryview) -> bytes:
        self._parent.restart_timeout()
        return super().decode(encoded)


def serve() -> None:
    """The child's main function."""
    parent = worker.Parent()
    codec = _WatchedCodec(parent)
    with suppress(OSError):  # which opening the database will explain
        DirectoryLock(codec.path).join()  # waiting for a compaction to end is no hang
    # The first step opens the database, so that an error or a crash in that reaches the parent.
    database = cache(partial(Database, codec.path, cipher=codec.cipher, readonly=True))
    parent.serve(lambda *step: steps.run(database(), *step, codec=codec))
