"""Times a spawn beside Python's own, and measures what 200 MB of output cost the host. It prints a table's rows."""

import asyncio
import resource
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable

import unwedge

ROUNDS = 15
SPAWNS = 200
TRUE = "/bin/true"

Spawn = Callable[[], Awaitable[object]]


async def ours_blocking() -> None:
    assert unwedge.run_sync([TRUE]).success


async def theirs_blocking() -> None:
    subprocess.run([TRUE], capture_output=True, check=True)  # noqa: ASYNC221


async def ours_on_a_loop() -> None:
    assert (await unwedge.run([TRUE])).success


async def theirs_on_a_loop() -> None:
    process = await asyncio.create_subprocess_exec(TRUE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    await process.communicate()


async def microseconds(spawn: Spawn) -> float:
    times = []
    for _ in range(SPAWNS):
        start = time.perf_counter()
        await spawn()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


async def compare(work: str, ours: Spawn, peer: str, theirs: Spawn) -> None:
    rounds = [(await microseconds(ours), await microseconds(theirs)) for _ in range(ROUNDS)]
    our_time, their_time = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {work} | {our_time:.0f} µs | {peer}, {their_time:.0f} µs | {our_time / their_time:.2f}× the time |")


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def main() -> None:
    before = peak_mib()
    output = unwedge.run_sync(["sh", "-c", "yes | head -c 200000000"]).stdout
    assert output.total == 200_000_000 and output.text
    print(f"| Python, growth on 200 MB of output | | | {peak_mib() - before:.1f} MiB |")

    await compare("Python, `run_sync`", ours_blocking, "`subprocess.run`", theirs_blocking)
    await compare("Python, `run`", ours_on_a_loop, "asyncio's own", theirs_on_a_loop)


asyncio.run(main())
