"""Starting a program, or a command in a shell that lasts."""

import os
import weakref
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Self, Unpack

from . import _bridge
from ._bridge import Handle, Json, StrOrPath, path_to_wire
from ._context import context
from ._options import RunOptions, options_to_wire
from ._process import PipedProcess, Process, spawned
from ._report import Report, report_of


async def run(command: Sequence[StrOrPath], **options: Unpack[RunOptions]) -> Report:
    """Runs a program with its arguments. A timeout or a failing exit code is a report, and no error.

    If this is cancelled, all that the program has started is stopped before the cancel goes on.
    """
    params = _params_of_command(command, options)
    return report_of(await _bridge.current().run(params))


def run_sync(command: Sequence[StrOrPath], **options: Unpack[RunOptions]) -> Report:
    """As `run`, but it blocks. `KeyboardInterrupt` stops all that the program has started, and is raised again."""
    params = _params_of_command(command, options)
    return report_of(_bridge.current().run_sync(params))


def spawn(command: Sequence[StrOrPath], **options: Unpack[RunOptions]) -> AbstractAsyncContextManager[Process]:
    """Starts a program for an `async with` block, whose end stops it. The timeout still holds."""
    return spawned(Process, _bridge.current(), "spawn", _params_of_command(command, options))


def spawn_piped(
    command: Sequence[StrOrPath], **options: Unpack[RunOptions]
) -> AbstractAsyncContextManager[PipedProcess]:
    """As `spawn`, for a server that speaks a protocol on its stdin and stdout. It has no timeout by default.

    The block's end closes its stdin, and stops it if it has not exited after the grace.
    """
    return spawned(PipedProcess, _bridge.current(), "spawn_piped", _params_of_command(command, options))


class Shell:
    """A bash whose folder, variables and functions last from one command to the next, and that no timeout can break.

    It starts with this process's folder and variables as they are now, and with `cwd` and `env`. The other options
    are the defaults of its commands. Use it with `with` or `async with`, whose end stops its background jobs.
    """

    def __init__(self, **options: Unpack[RunOptions]) -> None:
        self._defaults = options_to_wire(options)
        surroundings = {name: self._defaults.pop(name) for name in ("cwd", "env") if name in options}
        self._handle: Handle = _bridge.current().open_sync("open_shell", {"options": surroundings})
        weakref.finalize(self, self._handle.close_soon).atexit = False

    async def run(self, script: str | bytes, **options: Unpack[RunOptions]) -> Report:
        """As `unwedge.run`. A `cwd` or `env` holds only for this command."""
        return report_of(await self._handle.bridge.run(self._params(script, options)))

    def run_sync(self, script: str | bytes, **options: Unpack[RunOptions]) -> Report:
        return report_of(self._handle.bridge.run_sync(self._params(script, options)))

    @asynccontextmanager
    async def spawn(self, script: str | bytes, **options: Unpack[RunOptions]) -> AsyncIterator[Process]:
        async with spawned(Process, self._handle.bridge, "spawn", self._params(script, options)) as child:
            yield child

    async def aclose(self) -> None:
        await self._handle.close()

    def close(self) -> None:
        self._handle.close_sync()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _params(self, script: str | bytes, options: RunOptions) -> Json:
        program = {"script": {"shell": self._handle.id, "text": path_to_wire(script)}}
        return _params(program, {**self._defaults, **options_to_wire(options)})


def _params_of_command(command: Sequence[StrOrPath], options: RunOptions) -> Json:
    if isinstance(command, (str, bytes, os.PathLike)):
        raise TypeError('a command is a list, such as ["git", "status"]; for a script, use ["bash", "-c", script]')
    return _params({"words": [path_to_wire(word) for word in command]}, options_to_wire(options))


def _params(program: Json, options: Json) -> Json:
    return {"program": program, "options": options, "context": context()}
