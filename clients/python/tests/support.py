import asyncio
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import unwedge

# Only a failing test waits this long.
PATIENCE = 30

IS_WINDOWS = sys.platform == "win32"
# Wine cannot send Ctrl-Break, so there a stopped child is ended at once.
HAS_GRACE = not (IS_WINDOWS and "WINEPREFIX" in os.environ)


def needs_unix(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


def program(script, *arguments):
    """The command of a child in Python, whose output is the same on every system."""
    start = "import os, sys, time; sys.stdout.reconfigure(newline=''); sys.stderr.reconfigure(newline='')\n"
    # On Windows, the Python of a virtual environment is a launcher, which stays as the parent.
    return [sys._base_executable, "-ISuc", start + textwrap.dedent(script), *arguments]


TRUE = program("")
SLEEP = program("time.sleep(600)")
CAT = program("while data := sys.stdin.buffer.read1(): sys.stdout.buffer.write(data)")
PRINT_PARENT = program("print(os.getppid())")


def tree(on_stop="pass"):
    """A child that tells the pid of a grandchild which has left its group or console. It obeys a request to stop."""
    return program(f"""
        import signal, subprocess
        def stop(*_):
            {on_stop}
            sys.exit()
        signal.signal(signal.SIGBREAK if os.name == "nt" else signal.SIGTERM, stop)
        apart = dict(creationflags=subprocess.DETACHED_PROCESS) if os.name == "nt" else dict(start_new_session=True)
        grandchild = subprocess.Popen([sys.executable, "-ISc", "import time; time.sleep(600)"], **apart)
        with open("pid.new", "w") as file:
            file.write(str(grandchild.pid))
        os.rename("pid.new", "pid")
        # Ctrl-Break does not end a sleep.
        while True:
            time.sleep(0.02)
    """)


TREE = tree()


def eventually_sync(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


async def eventually(condition):
    return await asyncio.to_thread(eventually_sync, condition)


def tree_pid():
    eventually_sync(Path("pid").exists)
    return int(Path("pid").read_text())


def is_gone(pid):
    if IS_WINDOWS:
        import _winapi

        try:
            process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError:
            return True
        has_ended = _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_OBJECT_0
        _winapi.CloseHandle(process)
        return has_ended
    # Only `ps` tells a zombie on both Linux and macOS.
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] in ("", "Z")


def bridge_pid():
    return int(unwedge.run_sync(PRINT_PARENT).stdout.text)


def write_script(path, unix, windows):
    """Makes a program for the system's shell, and returns its path."""
    path = Path(f"{path}.cmd" if IS_WINDOWS else path).absolute()
    path.write_text(f"@echo off\n{windows}\n" if IS_WINDOWS else f"#!/bin/sh\n{unix}\n")
    path.chmod(0o755)
    return path


async def until_graph(hub, condition):
    while not condition(await hub.graph()):
        await asyncio.sleep(0.005)


async def until_queued(hub, count):
    await until_graph(hub, lambda graph: sum(len(pool.queue) for pool in graph.pools) == count)


def names(peers):
    return [peer.name for peer in peers]


def python(script, **options):
    """Starts another host, for which a warning is an error."""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", "import unwedge\n" + textwrap.dedent(script)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def output_of(script):
    with python(script) as host:
        stdout, stderr = host.communicate(timeout=PATIENCE)
    assert (host.returncode, stderr) == (0, "")
    return stdout
