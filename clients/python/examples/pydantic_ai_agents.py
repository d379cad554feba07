"""Two Pydantic AI agents hold both slots of a limit, and each delegates to two more that need a slot.

With a semaphore, or Pydantic AI's own `ConcurrencyLimiter`, that hangs for ever. Here it is refused, and then avoided.
It needs `pydantic-ai-slim`, whose test model calls each tool once, and no key.
"""

import asyncio
import contextlib
from dataclasses import dataclass

from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel

import unwedge

hub = unwedge.Hub()
agents = hub.pool("agents", slots=2)


@dataclass
class Lead:
    name: str
    slot: unwedge.Slot
    releases: bool


lead = Agent(TestModel(), deps_type=Lead)
helper = Agent(TestModel(custom_output_text="done"))


async def delegate(parent: Lead, role: str) -> str:
    # Both tools run at once. The slot is free from the first release until the end of the last.
    release = parent.slot.released() if parent.releases else contextlib.nullcontext()
    # This session is opened inside the lead's, so the lead counts as waiting for it.
    async with release, hub.session(f"{parent.name}'s {role}"), agents.slot():
        return (await helper.run("Do your part.")).output


@lead.tool
async def research(context: RunContext[Lead]) -> str:
    return await delegate(context.deps, "researcher")


@lead.tool
async def review(context: RunContext[Lead]) -> str:
    return await delegate(context.deps, "reviewer")


async def run_lead(name: str, releases: bool) -> str:
    try:
        async with hub.session(name), agents.slot() as slot:
            result = await lead.run("Get it done.", deps=Lead(name, slot, releases))
            return f"{name} finished: {result.output}"
    except unwedge.DeadlockError as error:
        return f"{name} was refused: {error}"


async def main() -> None:
    for releases in (False, True):
        print("Releasing their slots:" if releases else "Holding their slots:")
        for line in await asyncio.gather(run_lead("backend", releases), run_lead("frontend", releases)):
            print(" ", line)


asyncio.run(main())
