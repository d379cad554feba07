import asyncio
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import unwedge

# Only a failing test waits this long.
PATIENCE = 30

# It tells the pid of a grandchild that has left its group.
TREE = ["bash", "-c", "setsid sleep 600 & echo $! > pid.new; mv pid.new pid; wait"]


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
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] in ("", "Z")


def bridge_pid():
    return int(unwedge.run_sync(["sh", "-c", "echo $PPID"]).stdout.text)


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
