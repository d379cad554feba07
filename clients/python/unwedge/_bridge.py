"""The `unwedge bridge` child process, and calls to it from any thread or event loop."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import queue
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._errors import BridgeError, error_of
from ._system import COMMAND_PATHS, around_fork, current_user, get_interruptibly, start_apart

VERSION = "0.2.0"

Json = dict[str, Any]
StrOrPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# One count for requests, blocks and threads on all bridges, so that a stale id never names anything.
new_id = itertools.count(1).__next__

# The requests that depend on this process's folder and environment.
_NEED_THE_HOST = frozenset(["run", "spawn", "spawn_piped", "open_shell", "open_hub", "open_session"])
# The dict behind `os.environ`. Going through that mapping for each run would add a tenth to a short run's time.
# It holds bytes on Unix, and text on Windows.
_environment: dict[bytes | str, bytes | str] = os.environ._data  # type: ignore[attr-defined]

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def binary_path() -> Path:
    """The `unwedge` command that came with this package, or the one that `UNWEDGE_BINARY` names."""
    if chosen := os.environ.get("UNWEDGE_BINARY"):
        return Path(chosen)
    # An installer puts us at most as deep as PREFIX/lib/python3.N/site-packages.
    for prefix in Path(__file__).absolute().parents[1:5]:
        for path in COMMAND_PATHS:
            if (prefix / path).is_file():
                return prefix / path
    raise BridgeError(f"no unwedge command is installed with {Path(__file__).parent}; name one in UNWEDGE_BINARY")


def to_wire(data: bytes) -> str:
    return base64.b64encode(data).decode()


def path_to_wire(text: StrOrPath) -> str:
    return to_wire(os.fsencode(text))


class Bridge:
    """Two daemon threads do its I/O. So no call blocks an event loop, and no `KeyboardInterrupt` cuts a line short."""

    def __init__(self) -> None:
        command = [str(binary_path()), "bridge", VERSION]
        try:
            # It must miss Ctrl-C, which is for this program to act on.
            self._process = start_apart(command)
        except OSError as error:
            raise BridgeError(f"cannot start {command[0]}: {error}") from error
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

        self.user = current_user()
        # Why it can no longer be used, if so.
        self.failure: str | None = None
        # This queue, unlike others, may be written to by a finalizer or a signal handler.
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._waiting: dict[int, Callable[[Json], None]] = {}
        self._known_host: tuple[bytes | None, dict[bytes | str, bytes | str]] | None = None
        threading.Thread(target=self._write, name="unwedge-writer", daemon=True).start()
        threading.Thread(target=self._read, name="unwedge-reader", daemon=True).start()

    async def call(self, method: str, params: Json, request: int | None = None) -> Any:
        """If it is cancelled, the request is given up, and what that may have made or read is undone."""
        request = request or new_id()
        try:
            return _result_of(await self._send_from_loop(request, method, params))
        except BaseException:
            self.give_up(request)
            raise

    def call_sync(self, method: str, params: Json, request: int | None = None) -> Any:
        request = request or new_id()
        try:
            return _result_of(get_interruptibly(self._send_from_thread(request, method, params)))
        except BaseException:
            self.give_up(request)
            raise

    async def run(self, params: Json) -> Any:
        """A cancel stops the run with its grace, and goes on once that is done."""
        request = new_id()
        return await self._call_to_its_end(request, "run", params, lambda: self.notify("cancel", {"id": request}))

    async def finish(self, method: str, params: Json) -> Any:
        """For a request that ends soon by itself. A cancel goes on once that is done."""
        return await self._call_to_its_end(new_id(), method, params, lambda: None)

    async def _call_to_its_end(self, request: int, method: str, params: Json, on_cancel: Callable[[], None]) -> Any:
        try:
            answer = self._send_from_loop(request, method, params)
            try:
                return _result_of(await asyncio.shield(answer))
            except asyncio.CancelledError:
                on_cancel()
                # anyio repeats its cancel at each await.
                while not answer.done():
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.shield(answer)
                raise
        except BaseException:
            self.give_up(request)
            raise

    def run_sync(self, params: Json) -> Any:
        """As `run`, with `KeyboardInterrupt` for the cancel. A second one kills the run at once."""
        request = new_id()
        try:
            answers = self._send_from_thread(request, "run", params)
            try:
                answer = get_interruptibly(answers)
            except KeyboardInterrupt:
                self.notify("cancel", {"id": request})
                # The interrupt may have come just after the answer was taken.
                if request in self._waiting:
                    get_interruptibly(answers)
                raise
            return _result_of(answer)
        except BaseException:
            self.give_up(request)
            raise

    async def open(self, method: str, params: Json) -> tuple["Handle", Any]:
        """Makes something lasting, and also returns the request's result."""
        handle = Handle(self, new_id())
        return handle, await self.call(method, params, handle.id)

    def open_sync(self, method: str, params: Json) -> "Handle":
        handle = Handle(self, new_id())
        self.call_sync(method, params, handle.id)
        return handle

    async def take(self, method: str, params: Json) -> tuple["Handle", Any]:
        """As `open`, for input or a slot, which count as taken only once the caller has them."""
        handle, result = await self.open(method, params)
        self.notify("ack", {"id": handle.id})
        return handle, result

    def notify(self, method: str, params: Json) -> None:
        if self.failure is None:
            self._outbox.put(_line_of({"method": method, "params": params}))

    def give_up(self, request: int) -> None:
        self._waiting.pop(request, None)
        self.notify("close", {"id": request})

    def _send_from_loop(self, request: int, method: str, params: Json) -> "asyncio.Future[Json]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Json] = loop.create_future()

        def resolve(answer: Json) -> None:
            if not future.done():
                future.set_result(answer)

        def deliver(answer: Json) -> None:
            # The loop may have been closed with the call still open.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(resolve, answer)

        self._send(request, method, params, deliver)
        return future

    def _send_from_thread(self, request: int, method: str, params: Json) -> "queue.SimpleQueue[Json]":
        answers: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._send(request, method, params, answers.put)
        return answers

    def _send(self, request: int, method: str, params: Json, deliver: Callable[[Json], None]) -> None:
        if sys.is_finalizing():
            # The threads have stopped, so no answer would come.
            raise BridgeError("the interpreter is exiting, which ends all runs, shells, sessions and slots")
        line = _line_of({"id": request, "method": method, "params": params})
        if method in _NEED_THE_HOST:
            self._update_host()
        # `_fail` sets the failure and then empties `_waiting`, so with this order no call is missed.
        self._waiting[request] = deliver
        if self.failure is not None:
            raise BridgeError(self.failure)
        self._outbox.put(line)

    def _update_host(self) -> None:
        """Tells the bridge this process's folder and environment, if they have changed."""
        with lock:
            try:
                cwd = os.getcwdb()
            except FileNotFoundError:
                cwd = None
            if (cwd, _environment) == self._known_host:
                return
            variables = _environment.copy()
            env = to_wire(b"\0".join(os.fsencode(name) + b"=" + os.fsencode(text) for name, text in variables.items()))
            self.notify("set_host", {"cwd": cwd and to_wire(cwd), "env": env})
            self._known_host = (cwd, variables)

    def _write(self) -> None:
        # If the child has died, the reader tells. On Windows, the error for that may be EINVAL.
        with contextlib.suppress(OSError), self._stdin:
            while line := self._outbox.get():
                rest = memoryview(line)
                while rest:
                    rest = rest[self._stdin.write(rest) :]

    def _read(self) -> None:
        # A buffered file has a lock, which a fork could copy while this thread holds it.
        unfinished = bytearray()
        try:
            while data := self._stdout.read(64 << 10):
                *ends, rest = data.split(b"\n")
                for end in ends:
                    unfinished += end
                    self._deliver(json.loads(unfinished))
                    unfinished.clear()
                unfinished += rest
        except (ValueError, KeyError, TypeError):
            # It is another program, or a wrapper that prints.
            self._process.kill()
        self._stdout.close()
        code = self._process.wait()
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        self._fail(f"the unwedge process {ending}, and its runs, shells, sessions and slots have ended")

    def _deliver(self, answer: Json) -> None:
        if deliver := self._waiting.pop(answer["id"], None):
            deliver(answer)

    def _fail(self, failure: str) -> None:
        self.failure = failure
        self._outbox.put(None)
        for request in self._waiting.copy():
            self._deliver({"id": request, "error": {"message": failure, "data": {"code": "bridge_lost"}}})

    def disown(self) -> None:
        """For the child of a fork, which has none of the threads, and must not keep the bridge alive."""
        self.failure = "this was opened before a fork, and belongs to the parent process"
        self._stdin.close()
        self._stdout.close()
        # Otherwise `Popen` would warn that its process is still running.
        self._process.returncode = 0


class Handle:
    """Something lasting that a bridge keeps, such as a session."""

    def __init__(self, bridge: Bridge, id: int) -> None:
        self.bridge = bridge
        self.id = id

    async def close(self) -> None:
        # What a lost bridge held is closed already.
        with contextlib.suppress(BridgeError):
            await self.bridge.call("close", {"id": self.id})

    def close_sync(self) -> None:
        with contextlib.suppress(BridgeError):
            self.bridge.call_sync("close", {"id": self.id})

    def close_soon(self) -> None:
        """Does not wait, but takes effect before any later call does."""
        self.bridge.give_up(self.id)


def _line_of(message: Json) -> bytes:
    return _encode({"jsonrpc": "2.0", **message}).encode() + b"\n"


def _result_of(answer: Json) -> Any:
    if "error" in answer:
        raise error_of(answer["error"])
    return answer["result"]


# It guards starting a bridge, opening a hub, and telling a bridge of a new folder or environment. A fork waits for
# it, and so copies none of those half done.
lock = threading.RLock()
_bridges: list[Bridge] = []


def current() -> Bridge:
    """The bridge for new work, which is started if there is none."""
    # A program that drops its privileges must not go on running tools with the old ones.
    user = current_user()
    with lock:
        _bridges[:] = [bridge for bridge in _bridges if bridge.failure is None]
        for bridge in _bridges:
            if bridge.user == user:
                return bridge
        _bridges.append(Bridge())
        return _bridges[-1]


def _after_fork_in_child() -> None:
    for bridge in _bridges:
        bridge.disown()
    lock.release()


around_fork(before=lock.acquire, parent=lock.release, child=_after_fork_in_child)
