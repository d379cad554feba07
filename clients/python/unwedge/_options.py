"""The options of a run, and times."""

import math
from collections.abc import Mapping
from types import EllipsisType
from typing import Literal, TypedDict

from ._bridge import Json, StrOrPath, path_to_wire, to_wire
from ._errors import InvalidError

# Seconds, or `None` for no limit, or `...` for the default.
Timeout = float | None | EllipsisType


class RunOptions(TypedDict, total=False):
    """The keyword arguments of a run. Each is like the flag of `unwedge run` with the same name."""

    timeout: float | None
    """Seconds until SIGTERM: 60 by default, or no limit for `spawn_piped`. `None` is no limit."""
    idle_timeout: float | None
    """Also stop it after this many seconds without output."""
    grace: float
    """Seconds from SIGTERM to SIGKILL: 2 by default."""
    linger: float
    """Seconds that processes get which outlive the child: 0.5 by default."""
    background: Literal["kill", "keep"]
    """What becomes of those after the linger."""
    detached: Literal["auto", "kill", "keep"]
    """What becomes of daemons. With `auto`, they end only with a run that is stopped."""
    max_memory: int | None
    """Kill all its processes once they together hold more bytes than this."""

    cwd: StrOrPath | None
    env: Mapping[str, str | None] | None
    """Variables to set besides the basic ones, such as `PATH` and the locale. `None` withholds one."""
    inherit_env: bool
    """Pass on the whole environment, secrets included."""
    non_interactive: bool
    """Turn off editors, pagers, prompts, colour and Python's buffering."""
    stdin: bytes | str | None
    """Its input, which is empty by default."""
    open_stdin: bool
    """Keep the stdin of a spawned child open, for `Process.write`."""
    pty: bool
    """Give it a terminal of its own, whose output is its stdout."""

    max_output: int
    """The bytes to keep of each stream: 1 MiB by default. The rest is drained and counted."""
    keep: Literal["ends", "head", "tail"]
    """Which part to keep of a longer stream."""
    merge: bool
    """Merge stderr into stdout, in true order."""
    clean: bool
    """Keep text as a screen would end up showing it: no escapes, and no old states of a progress bar."""
    spill: StrOrPath | None
    """Also write the whole output to this private file."""
    spill_limit: int
    """Stop writing that file at this size: 1 GiB by default."""


def options_to_wire(options: RunOptions) -> Json:
    wire: Json = dict(options)
    for name in wire:
        if name not in RunOptions.__optional_keys__:
            raise TypeError(f"{name!r} is no option of a run; they are {', '.join(RunOptions.__annotations__)}")

    for name in ("timeout", "idle_timeout", "grace", "linger"):
        if name in wire:
            wire.update(timeout_to_wire(wire[name], name))
    for name in ("cwd", "spill"):
        if wire.get(name) is not None:
            wire[name] = path_to_wire(wire[name])
    if (stdin := options.get("stdin")) is not None:
        wire["stdin"] = input_to_wire(stdin)
    if "env" in wire:
        variables = (options["env"] or {}).items()
        wire["env"] = [(path_to_wire(name), None if text is None else path_to_wire(text)) for name, text in variables]
    return wire


def input_to_wire(data: bytes | str) -> str:
    return to_wire(data.encode() if isinstance(data, str) else data)


def timeout_to_wire(seconds: Timeout, name: str = "timeout") -> Json:
    if seconds is ...:
        return {}
    if seconds is None or seconds == math.inf:
        return {name: None}
    if not isinstance(seconds, (int, float)) or not seconds >= 0:
        raise InvalidError(f"{name} must be zero or more seconds, and is {seconds!r}")
    return {name: seconds}
