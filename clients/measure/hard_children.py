"""Usage: python hard_children.py RUNNER...

Runs ten children that are hard to run, under each runner: python, typescript, processkit or execa. Each child gets
a new host, on a terminal of its own. It fails unless unwedge's two packages pass all ten. The packages are found as
Python and Node find them from this file.
"""

import base64
import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

HERE = Path(__file__).resolve().parent
HOSTS = {
    "python": [sys.executable, str(HERE / "host.py")],
    "typescript": ["node", str(HERE / "host.js")],
    "processkit": [sys.executable, str(HERE / "host.py")],
    "execa": ["node", str(HERE / "host.js")],
}
OURS = ("python", "typescript")

# How long a host may take, from its child's start. It is more than any runner's grace, and less than `LONG`.
PATIENCE = 12
# A timeout that is not meant to pass.
LONG = 50
# How long a process may take to be gone once it should be.
SETTLING = 3
MAX_GROWTH = 20 << 20


@dataclass(frozen=True)
class Child:
    name: str
    # It writes to `pid` the process that must be gone in the end, if there is one.
    script: str
    timeout: float = LONG
    # How its output must end.
    output: bytes = b""
    event: Literal["cancel", "kill the host"] | None = None


CHILDREN = [
    Child("pipes held after the exit", "sleep 60 & echo $! > pid; echo done", output=b"done\n"),
    Child("pipes held at a timeout", "sleep 60 & echo $! > pid; sleep 60", timeout=1),
    Child("SIGTERM ignored", "trap '' TERM; sleep 60 & echo $! > pid; wait", timeout=1),
    Child("a setsid grandchild", "setsid sleep 60 & echo $! > pid; wait", timeout=1),
    Child("200 MB of output", "yes 0123456789 | head -c 200000000; echo done", output=b"done\n"),
    Child("partial output at a timeout", "printf partial; exec sleep 60", timeout=1, output=b"partial"),
    Child("invalid UTF-8", r"printf 'a\377\376b'", output=b"a\xff\xfeb"),
    Child("a read from /dev/tty", "read -r answer < /dev/tty; echo done", output=b"done\n"),
    Child("a cancel", "sleep 60 & echo $! > pid; wait", event="cancel"),
    Child("the host killed", "sleep 60 & echo $! > pid; wait", event="kill the host"),
]


def within(seconds: float, condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def failure_of(runner: str, child: Child, folder: Path, cleanup: contextlib.ExitStack) -> str | None:
    master, terminal = os.openpty()
    cleanup.callback(os.close, master)
    cleanup.callback(os.close, terminal)
    host = subprocess.Popen(
        [*HOSTS[runner], runner, f"echo > started; {child.script}", str(child.timeout)],
        cwd=folder,
        stdin=terminal,
        start_new_session=True,
        # With a terminal, the host's death would send SIGHUP to its children, and so do a runner's work for it.
        preexec_fn=None if child.event == "kill the host" else take_terminal,  # noqa: PLW1509 (this program has no threads)
    )
    cleanup.callback(host.wait)
    cleanup.callback(host.kill)

    started = folder / ("pid" if "> pid" in child.script else "started")
    within(LONG, lambda: host.poll() is not None or (started.exists() and started.stat().st_size))
    if not started.exists():
        sys.exit(f"the host for {runner} does not work here")
    watched = watch(int(started.read_text()), cleanup) if started.name == "pid" else None

    if child.event:
        host.send_signal(signal.SIGUSR2 if child.event == "cancel" else signal.SIGKILL)
    if child.event != "kill the host":
        if not within(PATIENCE, (folder / "result").exists):
            return "it hung"
        result = json.loads((folder / "result").read_text())
        if result["growth"] > MAX_GROWTH:
            return f"the host grew by {result['growth'] >> 20} MiB"
        if not base64.b64decode(result["end_of_output"]).endswith(child.output):
            return "output was lost"
    # A host that has given its result is still alive, so its exit has cleaned up nothing.
    if watched is not None and not select.select([watched], [], [], SETTLING)[0]:
        return "a process was left"
    return None


def watch(pid: int, cleanup: contextlib.ExitStack) -> int | None:
    """A descriptor that is readable once the process has ended, which it will have after the clean-up."""
    assert pid > 1
    try:
        pidfd = os.pidfd_open(pid)
    except ProcessLookupError:
        return None

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        os.close(pidfd)

    cleanup.callback(kill)
    return pidfd


def main(runners: list[str]) -> int:
    if not runners or not HOSTS.keys() >= set(runners):
        sys.exit(__doc__)
    status = 0
    for runner in runners:
        passed = 0
        for child in CHILDREN:
            with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
                failure = failure_of(runner, child, Path(folder), cleanup)
            if failure:
                print(f"{runner} fails on {child.name}: {failure}")
            else:
                passed += 1
        print(f"{runner} passes {passed} of {len(CHILDREN)}", flush=True)
        if runner in OURS and passed < len(CHILDREN):
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
