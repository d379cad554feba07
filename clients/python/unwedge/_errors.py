"""The errors, and the choice of one for what the bridge has answered."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Peer:
    """A session as others address it."""

    id: str
    name: str | None

    def __str__(self) -> str:
        return self.name or self.id


class UnwedgeError(Exception):
    """The base of all errors here. `code` tells the cause more finely than the class does."""

    code: str = "error"


class InvalidError(UnwedgeError, ValueError):
    """An argument is wrong, such as a negative time or a name that is taken."""


class ClosedError(UnwedgeError):
    """The session, slot, shell, process or stream has been closed."""

    code = "closed"


class BridgeError(UnwedgeError):
    """The `unwedge` child process could not be started, or is gone with all that it held."""

    code = "bridge_lost"


class SpawnError(UnwedgeError):
    """A program could not be started. What happens after its start is in its report."""


class ReadError(UnwedgeError):
    """The awaited text did not appear. `latest_output` is what the child printed in its place."""

    latest_output: str


class DeadlockError(UnwedgeError):
    """The wait would have left a session stuck, so it was refused. `cycle` starts with the waiter."""

    cycle: tuple[Peer, ...]


class WaitTimeoutError(UnwedgeError, TimeoutError):
    """No reply or no slot came in time."""


class NoSessionError(UnwedgeError):
    """No single connected session has that name or id."""


class PeerLeftError(UnwedgeError):
    """The other session left without answering."""

    peer: Peer


class AskFailedError(UnwedgeError):
    """The other session answered with a failure, or dropped the ask unanswered."""

    peer: Peer
    reason: str


class SlotLostError(UnwedgeError):
    """The slot was lost while it was held, so another holder may have had it too."""

    code = "slot_lost"


class BrokerError(UnwedgeError):
    """The broker cannot be reached, or was lost during the call."""


_CLASSES: dict[str, type[UnwedgeError]] = {
    "ambiguous": NoSessionError,
    "bad_folder": SpawnError,
    "broker_lost": BrokerError,
    "bridge_lost": BridgeError,
    "closed": ClosedError,
    "deadlock": DeadlockError,
    "failed": AskFailedError,
    "invalid": InvalidError,
    "invalid_pool": InvalidError,
    "name_taken": InvalidError,
    "no_broker": BrokerError,
    "not_connected": NoSessionError,
    "not_executable": SpawnError,
    "not_found": NoSessionError,
    "peer_left": PeerLeftError,
    "program_not_found": SpawnError,
    "read_ended": ReadError,
    "read_timed_out": ReadError,
    "slot_lost": SlotLostError,
    "spawn_failed": SpawnError,
    "timed_out": WaitTimeoutError,
}


def error_of(answer: dict[str, Any]) -> UnwedgeError:
    details = dict(answer["data"])
    if "cycle" in details:
        details["cycle"] = tuple(Peer(**peer) for peer in details["cycle"])
    if "peer" in details:
        details["peer"] = Peer(**details["peer"])
    error = _CLASSES.get(details["code"], UnwedgeError)(answer["message"])
    # Attributes, unlike further arguments, survive pickling, as on the way out of a process pool.
    vars(error).update(details)
    return error
