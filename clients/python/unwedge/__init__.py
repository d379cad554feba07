"""Runs tools so that they end on time, and refuses the wait between agents that would deadlock.

    report = unwedge.run_sync(["pytest"], timeout=60)

    async with unwedge.Hub() as hub, hub.session("planner") as me:
        reply = await me.ask("coder", "fix it")

The work is done by one child process, `unwedge bridge`, which the first call starts. Times are in seconds.
"""

from ._bridge import VERSION, binary_path
from ._context import background
from ._errors import (
    AskFailedError,
    BridgeError,
    BrokerError,
    ClosedError,
    DeadlockError,
    InvalidError,
    NoSessionError,
    Peer,
    PeerLeftError,
    ReadError,
    SlotLostError,
    SpawnError,
    UnwedgeError,
    WaitTimeoutError,
)
from ._hub import Edge, Graph, Hub, PoolState, connect
from ._options import RunOptions
from ._pool import Pool, Slot
from ._process import Chunk, PipedProcess, Process
from ._report import Output, ProcessInfo, Report, Spill, WaitingFor
from ._run import Shell, run, run_sync, spawn, spawn_piped
from ._session import Attachment, Message, Sent, Session, Undelivered

__version__ = VERSION

__all__ = [
    "AskFailedError",
    "Attachment",
    "BridgeError",
    "BrokerError",
    "Chunk",
    "ClosedError",
    "DeadlockError",
    "Edge",
    "Graph",
    "Hub",
    "InvalidError",
    "Message",
    "NoSessionError",
    "Output",
    "Peer",
    "PeerLeftError",
    "PipedProcess",
    "Pool",
    "PoolState",
    "Process",
    "ProcessInfo",
    "ReadError",
    "Report",
    "RunOptions",
    "Sent",
    "Session",
    "Shell",
    "Slot",
    "SlotLostError",
    "SpawnError",
    "Spill",
    "Undelivered",
    "UnwedgeError",
    "WaitTimeoutError",
    "WaitingFor",
    "background",
    "binary_path",
    "connect",
    "run",
    "run_sync",
    "spawn",
    "spawn_piped",
]
