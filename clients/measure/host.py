"""Usage: python host.py RUNNER SCRIPT TIMEOUT

A host for hard_children.py. It runs one script, which SIGUSR2 cancels, writes the file `result`, and stays alive.
"""

import asyncio
import base64
import json
import resource
import signal
import sys
from pathlib import Path


async def with_unwedge(script: str, timeout: float) -> bytes:
    import unwedge

    return (await unwedge.run(["bash", "-c", script], timeout=timeout)).stdout.data


async def with_processkit(script: str, timeout: float) -> bytes:
    import processkit

    # These are the options that help it most.
    command = processkit.Command("bash", ["-c", script]).timeout(timeout)
    command = command.kill_on_parent_death().output_limit(max_bytes=1 << 20)
    return bytes((await command.aoutput_bytes()).stdout)


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


async def main(runner: str, script: str, timeout: str) -> None:
    run = with_processkit if runner == "processkit" else with_unwedge
    await run("true", 60)
    before = peak_memory()

    running = asyncio.create_task(run(script, float(timeout)))
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, running.cancel)
    await asyncio.wait([running])
    output = b"" if running.cancelled() else running.result()

    result = {"growth": peak_memory() - before, "end_of_output": base64.b64encode(output[-100:]).decode()}
    Path("result.new").write_text(json.dumps(result))
    Path("result.new").rename("result")
    await asyncio.sleep(60)


asyncio.run(main(*sys.argv[1:]))
