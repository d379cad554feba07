"""Locks and slots."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NoReturn

from ._bridge import Handle, new_id
from ._context import block, catch_up, context
from ._errors import BridgeError, SlotLostError
from ._options import Timeout, timeout_to_wire

# For how many seconds a cancelled holder waits to get its slot back. That is enough for a slot that is free.
_REGAIN_AFTER_CANCEL = 0.1


class Slot:
    """One slot of a pool, which is held until its block ends."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        holder = asyncio.current_task()
        assert holder
        self._holder = holder
        self._earlier_cancels = holder.cancelling()
        self._is_abandoned = False
        self._is_closed = False

    @contextlib.asynccontextmanager
    async def released(self) -> AsyncIterator[None]:
        """Frees the slot for a block that waits for others who may need it, and then queues for it again.

        Concurrent blocks may release the same slot, and the last to end takes it again, even after an error or a
        cancel. Only if the slot's own task is cancelled does it not queue: that task then leaves the slot's block.
        """
        bridge = self._handle.bridge
        release = Handle(bridge, new_id())
        try:
            await bridge.call("release", {"slot": self._handle.id}, release.id)
            yield
        except asyncio.CancelledError:
            await self._regain(release, _REGAIN_AFTER_CANCEL if self._is_holder_cancelled() else None)
            raise
        except BaseException:
            await self._regain(release, None)
            raise
        await self._regain(release, None)

    async def lost(self) -> NoReturn:
        """Raises once the slot is no longer held for good, as after a broker's loss. Race it against the work."""
        await self._handle.bridge.call("lost", {"slot": self._handle.id})
        raise AssertionError("the bridge answers this only with an error")

    async def _regain(self, release: Handle, timeout: float | None) -> None:
        release.close_soon()
        try:
            is_regained = await release.bridge.call("regain", {"slot": self._handle.id, "timeout": timeout})
        except asyncio.CancelledError:
            await self._abandon()
            raise
        if not is_regained:
            await self._abandon()

    def _is_holder_cancelled(self) -> bool:
        return self._holder.cancelling() > self._earlier_cancels

    async def _abandon(self) -> None:
        """Sees to it that the holder leaves the slot's block, as it would have no slot there.

        A timeout inside that block would take a single cancel for its own, and go on. It does not take two.
        """
        if self._is_abandoned or self._is_closed:
            return
        self._is_abandoned = True
        self._holder.cancel()
        if asyncio.current_task() is self._holder:
            await asyncio.sleep(0)

    async def _close(self, error: BaseException | None) -> None:
        """`error` is what ends the block, which goes on unless this raises another."""
        self._is_closed = True
        if error is None and not self._is_abandoned:
            try:
                await self._handle.bridge.call("close", {"id": self._handle.id})
            except BridgeError as cause:
                raise SlotLostError(f"the slot was lost: {cause}") from cause
            return

        self._handle.close_soon()
        if self._is_abandoned:
            self._holder.uncancel()
            if error is None or (isinstance(error, asyncio.CancelledError) and not self._is_holder_cancelled()):
                raise SlotLostError("a cancel came while the slot was released, and another holder has it") from error


class Pool:
    """A named set of slots, from `Hub.pool`. They are granted first come, first served."""

    def __init__(self, hub: Callable[[], Handle], name: str, slots: int) -> None:
        self.name = name
        self.slots = slots
        self._hub = hub

    @contextlib.asynccontextmanager
    async def slot(self, *, timeout: Timeout = ...) -> AsyncIterator[Slot]:
        """Holds a slot for a block, which counts as waiting for all that is started in it.

        It waits 10 minutes by default, and raises `DeadlockError` at once if no slot could ever come. The block's
        end raises `SlotLostError` if the slot was lost meanwhile.
        """
        await catch_up()
        hub = self._hub()
        with block("task", new_id()):
            params = {"hub": hub.id, "pool": self.name, "slots": self.slots, "context": context()}
            handle, _ = await hub.bridge.take("acquire", {**params, **timeout_to_wire(timeout)})
            slot = Slot(handle)
            try:
                yield slot
            except BaseException as error:
                await slot._close(error)
                raise
            await slot._close(None)
