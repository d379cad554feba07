"""Where sessions meet: in this process, or through a broker."""

import contextlib
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from . import _bridge, _context
from ._bridge import Handle, Json, StrOrPath, path_to_wire
from ._errors import ClosedError, Peer
from ._pool import Pool
from ._session import Session


@dataclass(frozen=True)
class Edge:
    waiter: Peer
    target: Peer
    kind: Literal["ask", "wait", "any"]
    """`any` is one member of a wait for any of several."""


@dataclass(frozen=True)
class PoolState:
    name: str
    slots: int
    holders: tuple[Peer, ...]
    queue: tuple[Peer, ...]


@dataclass(frozen=True)
class Graph:
    """Who waits for whom, and for which slots."""

    edges: tuple[Edge, ...]
    pools: tuple[PoolState, ...]


class Hub:
    """The sessions and pools of this process. Any thread and any event loop may use it.

    It opens at its first use, and so can be a global. After a fork, or the loss of the `unwedge` process, it is empty.
    """

    def __init__(self) -> None:
        self._broker: Json | None = None
        self._handle: Handle | None = None
        self._is_closed = False

    @contextlib.asynccontextmanager
    async def session(self, name: str, *, background: bool = False, id: str | None = None) -> AsyncIterator[Session]:
        """Opens a session for a block. One that is opened inside another is that one's child, which it waits for.

        With `background`, nobody waits for it. On a broker, an `id` lets it get its mail again after a restart.
        """
        await _context.catch_up()
        hub = self._open()
        with _context.background() if background else contextlib.nullcontext():
            params = {"hub": hub.id, "name": name, "session_id": id, "context": _context.context()}
            handle, peer = await hub.bridge.open("open_session", params)
            try:
                with _context.block("session", handle.id):
                    yield Session(handle, Peer(**peer))
            finally:
                await handle.close()

    def pool(self, name: str, *, slots: int) -> Pool:
        """The pool with this name. All who use it at one time must give the same size."""
        return Pool(self._open, name, slots)

    def lock(self, name: str) -> Pool:
        """A pool of one slot. It is not reentrant."""
        return self.pool(name, slots=1)

    async def sessions(self) -> list[Peer]:
        """The sessions that can be reached, oldest first."""
        return [Peer(**peer) for peer in await self._call("sessions")]

    async def graph(self) -> Graph:
        graph = await self._call("graph")
        edges = [Edge(Peer(**edge["waiter"]), Peer(**edge["target"]), edge["kind"]) for edge in graph["edges"]]
        return Graph(tuple(edges), tuple(map(_pool_of, graph["pools"])))

    async def aclose(self) -> None:
        """Ends all its sessions. On a broker, a slot that is still in use stays held until its block ends."""
        with _bridge.lock:
            self._is_closed = True
        if self._handle:
            await self._handle.close()

    async def __aenter__(self) -> Self:
        # This reaches the broker, so that an error comes here and not at the first use.
        await self.sessions()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, method: str) -> Any:
        hub = self._open()
        return await hub.bridge.call(method, {"hub": hub.id})

    def _open(self) -> Handle:
        with _bridge.lock:
            if self._is_closed:
                raise ClosedError("the hub is closed")
            if self._handle is None or self._handle.bridge.failure is not None:
                self._handle = _bridge.current().open_sync("open_hub", {"broker": self._broker})
                weakref.finalize(self, self._handle.close_soon).atexit = False
            return self._handle


def connect(*, dir: StrOrPath | None = None, socket: StrOrPath | None = None, scope: str | None = None) -> Hub:
    """A hub whose sessions and pools are a broker's, and so are shared with other processes.

    The arguments are like the command's `--dir`, `--socket` and `--scope`, and have the same defaults. A broker is
    started if none answers.
    """
    hub = Hub()
    hub._broker = {
        "dir": None if dir is None else path_to_wire(dir),
        "socket": None if socket is None else path_to_wire(socket),
        "scope": scope,
    }
    return hub


def _pool_of(wire: Json) -> PoolState:
    holders = tuple(Peer(**peer) for peer in wire["holders"])
    return PoolState(wire["name"], wire["slots"], holders, tuple(Peer(**peer) for peer in wire["queue"]))
