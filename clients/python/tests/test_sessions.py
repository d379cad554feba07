"""Most of these run both on a hub and through a broker."""

import asyncio
import contextlib
import gc
import json
import os
import sys

import pytest
from support import TRUE, eventually, names, until_graph, until_queued

import unwedge


@contextlib.asynccontextmanager
async def beside(work):
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


async def worker(hub, name, handle):
    async with hub.session(name) as me:
        async for message in me:
            try:
                await message.reply(await handle(me, message.text))
            except unwedge.DeadlockError as error:
                await message.reply(" ".join(names(error.cycle)))


async def until_listed(hub, count):
    while len(await hub.sessions()) != count:
        await asyncio.sleep(0.005)


async def child_asks(hub, name="child", **options):
    async with hub.session(name, **options) as me:
        return (await me.ask("parent", name)).text


async def test_asks_and_messages(hub):
    async with hub.session("a") as a, hub.session("b") as b:
        assert names(await hub.sessions()) == ["a", "b"]
        assert (await a.send(b.peer, "é\0\n🙂")).status == "delivered"
        message = await b.recv()
        assert (message.text, message.sender, message.expects_reply) == ("é\0\n🙂", a.peer, False)
        with pytest.raises(unwedge.UnwedgeError, match="takes no reply"):
            await message.reply("no")

        asking = asyncio.create_task(a.ask_any(["b"], "?"))
        await (await b.recv()).reply("yes")
        assert (await asking).text == "yes"

        asking = asyncio.create_task(a.ask("b", "?"))
        await (await b.recv()).fail("broken")
        with pytest.raises(unwedge.AskFailedError) as caught:
            await asking
        assert (caught.value.peer, caught.value.reason) == (b.peer, "broken")

        with pytest.raises(unwedge.NoSessionError):
            await a.ask("nobody", "?")
        with pytest.raises(TimeoutError):
            await a.ask("b", "?", timeout=0.01)
    with pytest.raises(unwedge.ClosedError):
        await a.ask("b", "?")


async def test_an_ask_ends_when_it_is_cancelled_or_dropped_or_its_target_leaves(hub):
    async with hub.session("a") as a:
        async with hub.session("b", background=True) as b:
            async with beside(a.ask("b", "?")):
                question = await b.recv()
            await question.unwanted()
            await until_graph(hub, lambda graph: graph.edges == ())
            await question.reply("too late")
            assert (await a.recv()).late

            asking = asyncio.create_task(a.ask("b", "?"))
            await b.recv()
            gc.collect()
            with pytest.raises(unwedge.AskFailedError, match="unanswered"):
                await asking

            asking = asyncio.create_task(a.ask("b", "?"))
            question = await b.recv()
        with pytest.raises(unwedge.PeerLeftError):
            await asking


async def test_a_ring_of_asks_between_loops_is_refused(hub):
    def forward_to(target):
        async def handle(me, text):
            # On Python 3.11, `wait_for` makes the ask in another asyncio task.
            return (await asyncio.wait_for(me.ask(target, text), 600)).text

        return handle

    async with contextlib.AsyncExitStack() as stack:
        for name, target in ["ab", "bc", "ca"]:
            await stack.enter_async_context(beside(worker(hub, name, forward_to(target))))
        await until_listed(hub, 3)
        async with hub.session("user") as me:
            assert (await me.ask("a", "?")).text == "c a b"


async def test_parents_that_hold_every_slot_are_refused_unless_they_release(hub):
    agents = hub.pool("agents", slots=2)

    async def work(name, both_hold, releases):
        async with hub.session(name), agents.slot() as slot:
            if len(name) == 1:
                both_hold[name].set()
                await asyncio.gather(*(event.wait() for event in both_hold.values()))
                async with slot.released() if releases else contextlib.nullcontext():
                    await work(name + "-child", both_hold, releases)

    async def outcomes(releases):
        both_hold = {name: asyncio.Event() for name in "ab"}
        return await asyncio.gather(*(work(name, both_hold, releases) for name in "ab"), return_exceptions=True)

    (refusal,) = [outcome for outcome in await outcomes(releases=False) if outcome]
    assert isinstance(refusal, unwedge.DeadlockError) and refusal.cycle[0].name.endswith("-child")
    assert await outcomes(releases=True) == [None, None]


async def test_slots_need_no_session(hub):
    lock = hub.lock("git")
    async with lock.slot():
        with pytest.raises(unwedge.DeadlockError, match="not reentrant"):
            await lock.slot().__aenter__()
        async with hub.session("inside"):
            with pytest.raises(unwedge.DeadlockError):
                await lock.slot().__aenter__()
        with unwedge.background(), pytest.raises(unwedge.WaitTimeoutError):
            await lock.slot(timeout=0).__aenter__()
        with pytest.raises(unwedge.InvalidError):
            await hub.pool("git", slots=2).slot().__aenter__()


async def test_concurrent_work_takes_turns_at_a_lock_and_two_orders_are_refused(hub):
    inside = []

    async def tool_call(number):
        async with hub.lock("git").slot():
            inside.append(number)
            await until_queued(hub, 4 - number)
            assert inside.pop() == number

    async def take_both(first, second, holds, other_holds):
        async with hub.lock(first).slot():
            holds.set()
            await other_holds.wait()
            async with hub.lock(second).slot():
                pass

    async with hub.session("agent"):
        await asyncio.gather(*map(tool_call, range(5)))
        left, right = asyncio.Event(), asyncio.Event()
        both = take_both("l", "r", left, right), take_both("r", "l", right, left)
        outcomes = await asyncio.gather(*both, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {type(None), unwedge.DeadlockError}


async def test_a_lock_does_not_wait_for_a_child_that_began_before_it(hub):
    lock, is_held = hub.lock("git"), asyncio.Event()

    async def child():
        async with hub.session("child"):
            await is_held.wait()
            async with lock.slot():
                return "had it"

    async with hub.session("parent"):
        task = asyncio.create_task(child())
        async with lock.slot():
            is_held.set()
            await until_queued(hub, 1)
        assert await task == "had it"


async def test_releases_are_counted(hub):
    async def holders():
        return sum(len(pool.holders) for pool in (await hub.graph()).pools)

    async with hub.session("agent"), hub.lock("slot").slot() as slot:
        async with slot.released():
            async with slot.released():
                assert await holders() == 0
            assert await holders() == 0
        assert await holders() == 1
        with pytest.raises(KeyError):
            async with slot.released():
                raise KeyError
        assert await holders() == 1


async def test_a_cancel_does_not_wait_for_a_released_slot(hub):
    lock, is_free = hub.lock("git"), asyncio.Event()

    async def parent():
        async with lock.slot() as slot, slot.released():
            is_free.set()
            await asyncio.Event().wait()

    async with beside(parent()) as task:
        await is_free.wait()
        async with lock.slot():
            task.cancel()
            await asyncio.wait([task])
            await until_queued(hub, 0)


async def test_no_cancel_lets_a_holder_go_on_without_its_slot(hub):
    lock, is_free, may_leave = hub.lock("git"), asyncio.Event(), asyncio.Event()

    async def rival():
        await is_free.wait()
        async with lock.slot():
            may_leave.set()
            await until_queued(hub, 1)
            await is_over.wait()

    async def release(slot, on_rival):
        async with slot.released():
            is_free.set()
            await may_leave.wait()
            on_rival()
            await asyncio.Event().wait()

    # A cancel of a tool call waits for the slot, since its holder goes on.
    is_over = asyncio.Event()
    is_over.set()
    async with beside(rival()) as other, lock.slot() as slot:
        tool_call = asyncio.create_task(release(slot, lambda: tool_call.cancel()))
        await asyncio.wait([tool_call])
        assert (await hub.graph()).pools[0].queue == ()
        await other

    # A timeout in the holder's own task ends its block, unless the slot is free.
    for event in (is_free, may_leave, is_over):
        event.clear()
    async with beside(rival()):
        with pytest.raises(unwedge.SlotLostError):
            async with lock.slot() as slot:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None) as timeout:
                        await release(slot, lambda: timeout.reschedule(0))
                pytest.fail("it went on")
        assert asyncio.current_task().cancelling() == 0


async def test_blocks_may_end_out_of_order_or_in_another_task(hub):
    async def stream():
        async with hub.session("stream"):
            yield

    async with hub.session("agent"):
        generator = stream()
        await anext(generator)
        await asyncio.create_task(generator.aclose())

        first = hub.lock("first").slot()
        await first.__aenter__()
        async with hub.lock("second").slot():
            await first.__aexit__(None, None, None)
            with pytest.raises(unwedge.DeadlockError) as caught:
                await hub.lock("second").slot().__aenter__()
        assert names(caught.value.cycle) == ["agent"]


async def test_a_break_from_a_generator_frees_its_slot_for_the_next_claim(hub):
    async def stream():
        async with hub.session("stream"), hub.lock("model").slot():
            yield "first"
            yield "second"

    seen = []
    for _ in range(2):
        async for word in stream():
            seen.append(word)
            break
    assert seen == ["first", "first"]


async def test_servers_with_a_task_for_each_message_are_never_refused(hub):
    async def handle(me, other, message):
        await message.reply((await me.ask(other, "leaf")).text if message.text == "forward" else "done")

    async def serve(me, other):
        async with asyncio.TaskGroup() as handlers:
            async for message in me:
                handlers.create_task(handle(me, other, message))

    async def agent(me, other):
        # The first ask is made before the server's task has run.
        async with beside(serve(me, other)):
            replies = [await me.ask(other, "forward")]
            replies += await asyncio.gather(*(me.ask(other, "forward") for _ in range(50)))
            await both_are_done.wait()
        return {reply.text for reply in replies}

    both_are_done = asyncio.Barrier(2)
    async with contextlib.AsyncExitStack() as sessions:
        a, b = [await asyncio.create_task(sessions.enter_async_context(hub.session(name))) for name in "ab"]
        assert await asyncio.gather(agent(a, b), agent(b, a)) == [{"done"}, {"done"}]


async def test_a_child_may_not_ask_a_parent_that_waits_for_it(hub):
    async with hub.session("parent") as parent:
        with pytest.raises(unwedge.DeadlockError) as caught:
            await asyncio.gather(child_asks(hub))
        assert names(caught.value.cycle) == ["child", "parent"]
        assert ". If parent does not await this work, start it in the background" in str(caught.value)

        task = asyncio.create_task(child_asks(hub, background=True))
        await until_graph(hub, lambda graph: [edge.kind for edge in graph.edges] == ["ask"])
        await (await parent.recv()).reply("yes")
        assert await task == "yes"
        with pytest.raises(unwedge.DeadlockError):
            await child_asks(hub)


@pytest.mark.parametrize("loop", ["async for", "recv"])
async def test_a_parent_that_receives_can_answer_even_while_it_handles_a_message(hub, loop):
    is_handling = asyncio.Event()

    async def messages(me):
        while True:
            yield await me.recv()

    async def serve(me):
        async for message in me if loop == "async for" else messages(me):
            if message.text == "first":
                is_handling.set()
                await until_graph(hub, lambda graph: [edge.kind for edge in graph.edges].count("ask") == 2)
            await message.reply("yes")

    async def second():
        await is_handling.wait()
        return await child_asks(hub, "second")

    async with hub.session("parent") as parent, hub.lock("git").slot():
        children = asyncio.gather(child_asks(hub, "first"), second())
        async with beside(serve(parent)):
            assert await children == ["yes", "yes"]

            # The slot's holder still waits for its children.
            async with hub.session("third"):
                with pytest.raises(unwedge.DeadlockError):
                    await hub.lock("git").slot().__aenter__()


async def test_a_loop_that_itself_awaits_a_child_cannot_answer_it(hub):
    async with beside(worker(hub, "parent", lambda *_: child_asks(hub))):
        await until_listed(hub, 1)
        async with hub.session("user") as me:
            assert (await me.ask("parent", "?")).text == "child parent"


async def test_an_ask_beside_a_loop_does_not_block_the_session(hub):
    is_handling = asyncio.Event()

    async def serve(me):
        async for message in me:
            if not message.expects_reply:
                is_handling.set()
                await until_graph(hub, lambda graph: len(graph.edges) == 2)
            else:
                await message.reply("answered")

    async def ask_back(me, text):
        return (await me.ask("a", text)).text

    async with beside(worker(hub, "b", ask_back)), hub.session("a") as a, beside(serve(a)):
        await until_listed(hub, 2)
        async with hub.session("c", background=True) as c:
            await c.send("a", "keeps it busy")
        await is_handling.wait()
        assert (await a.ask("b", "?")).text == "answered"


async def test_a_declared_wait(hub):
    async with hub.session("a") as a, hub.session("b", background=True) as b:
        await b.set_status("serving")
        async with b.waiting_for("a"):
            assert (await hub.graph()).edges[0].target == a.peer
        await until_graph(hub, lambda graph: graph.edges == ())


async def test_a_name_is_unique_on_a_hub_and_closing_ends_its_waits():
    async with unwedge.Hub() as hub, hub.session("a") as a:
        with pytest.raises(unwedge.InvalidError, match="taken"):
            await hub.session("A").__aenter__()
        receiving = asyncio.create_task(a.recv())
        await hub.aclose()
        with pytest.raises(unwedge.ClosedError):
            await receiving
        with pytest.raises(unwedge.ClosedError):
            await hub.graph()


async def test_a_cycle_through_a_tool_is_refused(broker):
    async with unwedge.connect() as hub, hub.session("agent"):
        report = await unwedge.run([unwedge.binary_path(), "ask", "agent", "?"])
        assert report.code == 3 and "deadlock" in report.stderr.text
    for session in (lambda: hub.session("agent"), contextlib.nullcontext):
        async with unwedge.connect() as hub, session(), hub.lock("git").slot():
            assert (await unwedge.run([unwedge.binary_path(), "lock", "git", "--", *TRUE])).code == 3


async def test_a_program_that_a_session_runs_is_its_child(broker):
    script = """
import asyncio, unwedge
async def main():
    async with unwedge.connect() as hub, hub.session("child") as me:
        await me.ask("agent", "?")
asyncio.run(main())
"""
    async with unwedge.connect() as hub, hub.session("agent"):
        report = await unwedge.run([sys.executable, "-X", "utf8", "-c", script], inherit_env=True)
    assert "(child → agent → child)" in report.stderr.text


async def test_mail_waits_for_a_session_and_a_slot_outlasts_the_broker(broker):
    async with unwedge.connect() as hub:
        async with hub.session("reader", id="lasting"):
            pass
        async with hub.session("writer") as writer:
            assert (await writer.send("reader", "hello")).status == "queued"
        async with hub.session("reader", id="lasting") as reader, hub.lock("git").slot():
            assert (await reader.recv()).text == "hello"
            broker.kill()
            await eventually(lambda: broker.poll() is not None)
            while True:
                with contextlib.suppress(unwedge.BrokerError, unwedge.ClosedError):
                    if [names(pool.holders) for pool in (await hub.graph()).pools] == [["reader"]]:
                        break
                await asyncio.sleep(0.01)


async def test_a_relative_broker_folder_starts_from_the_hosts(broker, monkeypatch):
    monkeypatch.setenv("UNWEDGE_DIR", "b")
    async with (
        unwedge.connect() as by_variable,
        unwedge.connect(dir="b") as by_argument,
        by_variable.session("first"),
        by_argument.session("second"),
    ):
        report = await unwedge.run([unwedge.binary_path(), "list", "--json"], cwd=os.sep)
    assert report.stdout.text.count(json.dumps(os.getcwd())) == 2


async def test_a_missing_broker_is_told_at_once():
    with pytest.raises(unwedge.BrokerError, match="nothing.sock"):
        await unwedge.connect(socket="nothing.sock").__aenter__()
