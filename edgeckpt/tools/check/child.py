"""Running the steps of a check in another process, since a damaged file can crash or hang LMDB.

The child is a new interpreter, which never imports the program's `__main__`. It gets no key: it
sends what it needs decrypted through its pipe, and the parent's cipher answers.
"""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any

from edgeckpt import errors
from edgeckpt.errors import EdgeError
from edgeckpt.storage import Cipher, Codec, Database, encoding
from edgeckpt.storage.locks import DirectoryLock
from edgeckpt.tools.check import steps
from edgeckpt.tools.check.steps import Failure

PATIENCE = 60  # seconds in which a step neither ends nor reads a block, until it counts as hung

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


class Child:
    """Started by the first step, and again by the first one after a crash."""

    def __init__(self, path: str, cipher: Cipher | None) -> None:
        self._path, self._cipher = path, cipher
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, step: str, *arguments: Any) -> Any:
        """Like `steps.run`, with a crash or a hang as one more `Failure`."""
        for _ in range(2):  # the first time, the machine may only have been suspended
            process = self._process or self._start()
            with suppress(EOFError, BrokenPipeError):
                return self._ask(process, (step, arguments))
            complaint, status = process.communicate()[1], process.returncode
            self._process = None
            if -status in _CRASHES:
                raise Failure(f"reading it crashes LMDB ({signal.Signals(-status).name})")
            if status != -signal.SIGALRM:
                raise self._stopped(f"status {status} {complaint.decode(errors='replace')[-300:]}")
        raise Failure("reading it hangs LMDB")

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()

    def _start(self) -> "subprocess.Popen[bytes]":
        command, pipe = [sys.executable, "-P", "-c", _START, *sys.path], subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C reaches only the parent, which then ends it.
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise self._stopped(error) from error
        self._process = process
        with suppress(BrokenPipeError):
            _send(process.stdin, (self._path, self._cipher is not None, PATIENCE))
        return process

    def _ask(self, process: "subprocess.Popen[bytes]", request: Any) -> Any:
        _send(process.stdin, request)
        while True:
            kind, content = _receive(process.stdout)
            if kind == "decrypt":
                _send(process.stdin, self._decrypt(*content))
            elif kind == "result":
                return content
            else:
                raise Failure(content) if kind == "Failure" else getattr(errors, kind)(content)

    def _decrypt(self, name: str, ciphertext: bytes) -> bytes | None:
        try:
            return self._cipher.decrypt(name, ciphertext) if self._cipher else None
        except Exception:  # the child reports a wrong key
            return None

    def _stopped(self, cause: object) -> EdgeError:
        return EdgeError(
            f"{self._path}: the process that checks it could not run to its end ({cause}). "
            f"See that {sys.executable} starts and has enough memory, and check again."
        )


class _Parent:
    """The child's view of its parent, which is also its cipher."""

    def __init__(self) -> None:
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # so that nothing printed is taken for a reply
        self.path, self.has_cipher, self._patience = self.receive()

    def still_alive(self) -> None:
        signal.alarm(self._patience)

    def receive(self) -> Any:
        return _receive(sys.stdin.buffer)

    def send(self, kind: str, content: Any) -> None:
        signal.alarm(0)  # the parent may take its time
        _send(self._replies, (kind, content))

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        raise NotImplementedError("a check writes nothing")

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        self.send("decrypt", (ciphername, ciphertext))
        plain = self.receive()
        self.still_alive()
        if not isinstance(plain, bytes):
            raise ValueError("the cipher refused it")
        return plain


class _WatchedCodec(Codec):
    """A large thread on a slow card takes long, but keeps reading blocks."""

    def __init__(self, parent: _Parent) -> None:
        super().__init__(parent.path, parent if parent.has_cipher else None)
        self._parent = parent

    def unpack(self, packed: bytes | memoryview) -> bytes:
        self._parent.still_alive()
        return super().unpack(packed)


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold decrypted data
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends a process even inside C code
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    parent = _Parent()
    codec = _WatchedCodec(parent)
    with suppress(OSError):  # which opening the database will explain
        DirectoryLock(parent.path).join()  # waiting for a compaction to end is no hang
    db = None
    with suppress(EOFError):
        while True:
            step, arguments = parent.receive()
            parent.still_alive()
            try:
                db = db or Database(parent.path, cipher=codec.cipher, readonly=True)
                reply = "result", steps.run(db, step, *arguments, codec=codec)
            except Failure as failure:
                reply = "Failure", str(failure)
            except EdgeError as error:
                kind = next(k for k in type(error).__mro__ if k.__module__ == errors.__name__)
                reply = kind.__name__, str(error)
            parent.send(*reply)


def _send(pipe: IO[bytes] | None, message: Any) -> None:
    assert pipe is not None
    data = encoding.pack(message)
    pipe.writelines((len(data).to_bytes(8), data))
    pipe.flush()


def _receive(pipe: IO[bytes] | None) -> Any:
    assert pipe is not None
    size = int.from_bytes(pipe.read(8))
    data = pipe.read(size)
    if not data or len(data) < size:
        raise EOFError
    return encoding.unpack(data)
