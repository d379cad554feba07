"""Where in the program a call is made. The bridge infers from that who waits for it."""

import asyncio
import contextlib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Literal

from ._bridge import Json, new_id

# The blocks that the running code is in, outermost first. A new asyncio task inherits them.
_blocks: ContextVar[tuple[Json, ...]] = ContextVar("unwedge_blocks", default=())
# An asyncio task and its id. A new task inherits this too, and replaces it at its first call.
_thread: ContextVar[tuple["weakref.ref[asyncio.Task[Any]]", int] | None] = ContextVar("unwedge_thread", default=None)


def context() -> Json:
    return {"blocks": _open_blocks(), "thread": _thread_id()}


def _open_blocks() -> list[Json]:
    # Another thread may end a block meanwhile, so this copies each before it looks.
    return [entry for entry in map(dict, _blocks.get()) if entry]


def _thread_id() -> int | None:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return None
    if task is None:
        return None
    thread = _thread.get()
    if thread is None or thread[0]() is not task:
        thread = (weakref.ref(task), new_id())
        _thread.set(thread)
    return thread[1]


@contextlib.contextmanager
def block(kind: Literal["session", "task", "background"], id: int) -> Iterator[None]:
    entry: Json = {kind: id}
    _blocks.set((*filter(None, _blocks.get()), entry))
    try:
        yield
    finally:
        _blocks.set(tuple(other for other in _blocks.get() if other is not entry))
        # Other contexts may have it too: those of tasks that outlive it, or that of a generator's caller, if another
        # task has closed that generator. Only background work stays what it was.
        if kind != "background":
            entry.clear()


async def catch_up() -> None:
    """Lets what the caller has just set going take its first step, so that a wait is not refused over old news.

    After `create_task(serve(me))`, the session is about to receive, which takes one turn of the loop. After a `break`
    from a generator that holds a slot, that slot is about to be freed, which takes two.
    """
    await asyncio.sleep(0)
    await asyncio.sleep(0)


def enter_own_block() -> None:
    """Sets what this asyncio task does from now on, and the tasks that it creates, apart from earlier tasks."""
    own = {"task": _thread_id() or new_id()}
    if own not in _blocks.get():
        _blocks.set((*_blocks.get(), own))


def background() -> contextlib.AbstractContextManager[None]:
    """Marks the work that is started in this block as work that no enclosing session or slot waits for.

    with unwedge.background():
        task = asyncio.create_task(reindex())
    """
    return block("background", new_id())
