"""A child that the program talks to while it runs."""

import base64
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ._bridge import Bridge, Handle, Json
from ._errors import BridgeError
from ._options import input_to_wire, timeout_to_wire
from ._report import Report, report_of, text_of


@dataclass(frozen=True)
class Chunk:
    """The next part of a child's output. No character is split between two chunks."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    missed: int
    """If this is not 0, the chunk has no data, and stands for that many bytes which the cap dropped unread."""

    @property
    def text(self) -> str:
        return text_of(self.data)


class _Child:
    def __init__(self, handle: Handle, pid: int) -> None:
        self.pid = pid
        self._handle = handle
        self._final_report: Report | None = None

    async def write(self, data: bytes | str) -> None:
        """Gives it more input. That needs `open_stdin` or `pty`, unless it is piped. A cancel never cuts it short."""
        await self._call("write", data=input_to_wire(data))

    async def close_stdin(self) -> None:
        """Ends its input, after what was written."""
        await self._call("close_stdin")

    async def interrupt(self) -> None:
        """Does what Ctrl-C does. The run goes on, unless the child ends."""
        await self._call("interrupt")

    async def why(self) -> str:
        """Says what its processes are waiting for, and signals nothing."""
        return str(await self._call("why"))

    async def wait(self) -> Report:
        """Waits for its end. Cancelling this leaves it running. After its block, this gives the report at once."""
        return self._final_report or report_of(await self._call("wait"))

    async def cancel(self) -> Report:
        """Stops it as a timeout would."""
        return self._final_report or report_of(await self._call("stop"))

    async def _call(self, method: str, **params: Any) -> Any:
        return await self._handle.bridge.call(method, {"process": self._handle.id, **params})

    async def _read(self, method: str, **params: Any) -> Any:
        _, result = await self._handle.bridge.take(method, {"process": self._handle.id, **params})
        return result

    async def _close(self) -> None:
        # What a lost bridge ran has ended already.
        with contextlib.suppress(BridgeError):
            self._final_report = report_of(await self._handle.bridge.finish("close", {"id": self._handle.id}))


class Process(_Child):
    """A run from `spawn`. Its output is drained and capped, so it never waits for its reader.

    Iterating over it and its two read methods go on from the same place. A read that is cancelled loses nothing.
    """

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        """Follows both streams until the run has ended."""
        while chunk := await self._read("read_chunk"):
            yield Chunk(chunk["stream"], base64.b64decode(chunk["data"]), chunk["missed"])

    async def read(self, *, timeout: float | None = None) -> str:
        """The new text of both streams, as soon as there is any. It is empty after the timeout or the run's end."""
        return str(await self._read("read_some", **timeout_to_wire(timeout)))

    async def read_until(self, text: str, *, timeout: float | None = None) -> str:
        """The new text up to the end of `text`. It raises `ReadError` after the timeout or the run's end."""
        return str(await self._read("read_until", text=text, **timeout_to_wire(timeout)))

    async def resize(self, *, rows: int, columns: int) -> None:
        """Changes the size of its terminal."""
        await self._call("resize", rows=rows, columns=columns)


class PipedProcess(_Child):
    """A run from `spawn_piped`. Its stdout is lossless, so it waits for its reader: read while you write."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """The lines of its stdout, with their ends."""
        while line := await self.readline():
            yield line

    async def read(self) -> bytes:
        """The next bytes of its stdout, as soon as there are any, or none at its end."""
        return base64.b64decode(await self._read("read_pipe", line=False))

    async def readline(self) -> bytes:
        """The next line of its stdout with its end, of up to 64 MiB, or no bytes at the end of stdout."""
        return base64.b64decode(await self._read("read_pipe", line=True))


_C = TypeVar("_C", bound=_Child)


@contextlib.asynccontextmanager
async def spawned(kind: type[_C], bridge: Bridge, method: str, params: Json) -> AsyncIterator[_C]:
    child = kind(*await bridge.open(method, params))
    try:
        yield child
    finally:
        await child._close()
