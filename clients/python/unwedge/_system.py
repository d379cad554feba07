"""What differs between Unix and Windows."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, TypeVar

_T = TypeVar("_T")

if sys.platform == "win32":
    # Where an installer puts the command, below its prefix. The second is that of `pip install --target`.
    COMMAND_PATHS = ["Scripts/unwedge.exe", "bin/unwedge.exe"]

    # How long a Ctrl-C may go unnoticed, in seconds.
    _INTERRUPT_DELAY = 0.05

    def start_apart(command: list[str]) -> subprocess.Popen[bytes]:
        """Starts a child on pipes, with a hidden console of its own."""
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, creationflags=subprocess.CREATE_NO_WINDOW
        )
        # From there it could not write to our console.
        threading.Thread(target=_pass_on_errors, args=[process.stderr], name="unwedge-errors", daemon=True).start()
        return process

    def _pass_on_errors(errors: IO[bytes]) -> None:
        with errors:
            while data := errors.read(4096):
                # A program with windows has no stderr.
                with contextlib.suppress(OSError):
                    os.write(2, data)

    def get_interruptibly(items: queue.SimpleQueue[_T]) -> _T:
        # Ctrl-C does not end a wait for a lock here.
        while True:
            with contextlib.suppress(queue.Empty):
                return items.get(timeout=_INTERRUPT_DELAY)

    def current_user() -> tuple[int, int] | None:
        """A process keeps its user for life."""
        return None

    def around_fork(before: Callable[[], object], parent: Callable[[], object], child: Callable[[], object]) -> None:
        """There is no fork."""

else:
    COMMAND_PATHS = ["bin/unwedge"]

    def start_apart(command: list[str]) -> subprocess.Popen[bytes]:
        """Starts a child on pipes, in a session of its own."""
        pipe = subprocess.PIPE
        return subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, start_new_session=True)

    def get_interruptibly(items: queue.SimpleQueue[_T]) -> _T:
        return items.get()

    def current_user() -> tuple[int, int] | None:
        return (os.geteuid(), os.getegid())

    def around_fork(before: Callable[[], object], parent: Callable[[], object], child: Callable[[], object]) -> None:
        os.register_at_fork(before=before, after_in_parent=parent, after_in_child=child)
