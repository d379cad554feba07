"""A session, and its messages."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from ._bridge import Handle, Json
from ._context import catch_up, context, enter_own_block
from ._errors import ClosedError, Peer
from ._options import Timeout, timeout_to_wire


@dataclass(frozen=True)
class Attachment:
    """A file or a snippet from a pi session."""

    name: str
    content: str


@dataclass(frozen=True, eq=False)
class Message:
    """A plain message, an ask or a reply. An ask that is garbage-collected unanswered fails for its sender."""

    id: str
    sender: Peer
    text: str
    expects_reply: bool
    late: bool
    """Whether it is a reply that came after its ask had ended."""
    failed: bool
    """Whether it is such a reply that reports a failure."""
    attachments: tuple[Attachment, ...]
    _handle: Handle = field(repr=False)

    async def reply(self, text: str) -> None:
        """Answers the ask. That is never refused for deadlock."""
        await self._handle.bridge.call("reply", {"ask": self._handle.id, "text": text})

    async def fail(self, reason: str) -> None:
        """Answers the ask with a failure, which its sender gets as `AskFailedError`."""
        await self._handle.bridge.call("fail", {"ask": self._handle.id, "text": reason})

    async def unwanted(self) -> None:
        """Returns once nobody waits for the answer. Race it against the work, to stop early."""
        await self._handle.bridge.call("unwanted", {"ask": self._handle.id})


@dataclass(frozen=True)
class Sent:
    id: str
    status: Literal["delivered", "queued"]
    """A broker queues a message for a session that has left."""


@dataclass(frozen=True)
class Undelivered:
    """A message that was accepted, and will not be handled."""

    id: str
    to: Peer
    reason: str


class Session:
    """An agent as others address it, from `Hub.session`. Another is named by its name, its id, its `Peer` or its `Session`."""

    def __init__(self, handle: Handle, peer: Peer) -> None:
        self.peer = peer
        self._handle = handle

    async def ask(self, to: Address, text: str, *, timeout: Timeout = ...) -> Message:
        """Asks, and waits for the reply: 10 minutes by default. A wait that would deadlock raises `DeadlockError`."""
        await catch_up()
        params = self._params(to=_address(to), text=text, **timeout_to_wire(timeout))
        return _message_of(*await self._handle.bridge.take("ask", params))

    async def ask_any(self, to: Iterable[Address], text: str, *, timeout: Timeout = ...) -> Message:
        """Asks several, and takes the first answer. It is refused only if all of them would be stuck."""
        if isinstance(to, str):
            raise TypeError("ask_any takes a list of sessions")
        await catch_up()
        params = self._params(to=[_address(one) for one in to], text=text, **timeout_to_wire(timeout))
        return _message_of(*await self._handle.bridge.take("ask_any", params))

    async def send(self, to: Address, text: str) -> Sent:
        """Sends a message that needs no reply."""
        return Sent(**await self._handle.bridge.call("send", self._params(to=_address(to), text=text)))

    async def recv(self) -> Message:
        """The next message, ask or late reply. If this is cancelled, that message stays unread."""
        return _message_of(*await self._handle.bridge.take("recv", self._params()))

    async def __aiter__(self) -> AsyncIterator[Message]:
        """Receives until the session closes. Meanwhile it counts as able to answer, unless the loop itself waits."""
        enter_own_block()
        with contextlib.suppress(ClosedError):
            loop, _ = await self._handle.bridge.open("begin_loop", self._params())
            try:
                while True:
                    yield await self.recv()
            finally:
                loop.close_soon()

    async def undelivered(self) -> Undelivered:
        """Waits for the next of this session's messages to bounce."""
        _, bounce = await self._handle.bridge.take("undelivered", self._params())
        return Undelivered(bounce["id"], Peer(**bounce["to"]), bounce["reason"])

    @contextlib.asynccontextmanager
    async def waiting_for(self, other: Address) -> AsyncIterator[None]:
        """Declares a wait that is not inferred, such as one for an HTTP call that `other` serves."""
        await catch_up()
        wait, _ = await self._handle.bridge.open("wait_for", self._params(other=_address(other)))
        try:
            yield
        finally:
            wait.close_soon()

    async def set_status(self, status: str) -> None:
        """Says what it is doing, for `unwedge list`."""
        await self._handle.bridge.call("set_status", self._params(status=status))

    def _params(self, **params: Any) -> Json:
        return {"session": self._handle.id, "context": context(), **params}


Address = str | Peer | Session


def _address(session: Address) -> str:
    if isinstance(session, Session):
        return session.peer.id
    return session.id if isinstance(session, Peer) else session


def _message_of(handle: Handle, wire: Json) -> Message:
    attachments = tuple(Attachment(**attachment) for attachment in wire["attachments"])
    message = Message(**{**wire, "sender": Peer(**wire["sender"]), "attachments": attachments}, _handle=handle)
    if message.expects_reply:
        weakref.finalize(message, handle.close_soon)
    return message
