import assert from "node:assert/strict";

import * as unwedge from "unwedge";
import { DeadlockError, Hub, task } from "unwedge";

import { TRUE, eventually, everywhere, names, test, untilQueued } from "./support.js";

function event() {
  let set;
  return Object.assign(new Promise((resolve) => (set = resolve)), { set });
}

const childAsks = (hub, name, options) => hub.session(name, async (me) => (await me.ask("parent", name)).text, options);

everywhere("asks and messages", (hub) =>
  hub.session("a", (a) =>
    hub.session("b", async (b) => {
      assert.deepEqual(names(await hub.sessions()), ["a", "b"]);
      assert.equal((await a.send(b.peer, "é\0\n🙂\uD83D")).status, "delivered");
      const message = await b.recv();
      assert.deepEqual([message.text, message.sender, message.expectsReply], ["é\0\n🙂\uFFFD", a.peer, false]);

      const answered = a.askAny(["b"], "?");
      await (await b.recv()).reply("yes");
      assert.equal((await answered).text, "yes");

      const failed = assert.rejects(a.ask("b", "?"), { name: "AskFailedError", peer: b.peer, reason: "broken" });
      await (await b.recv()).fail("broken");
      await failed;

      const controller = new AbortController();
      const aborted = assert.rejects(a.ask("b", "?", { signal: controller.signal }), unwedge.AbortError);
      const question = await b.recv();
      controller.abort();
      await Promise.all([aborted, question.unwanted(), b.setStatus("idle")]);

      await assert.rejects(a.ask("nobody", "?"), unwedge.NoSessionError);
      await assert.rejects(a.ask("b", "?", { timeoutMs: 10 }), unwedge.WaitTimeoutError);
      await assert.rejects(a.ask("b", "?", { timeout: 10 }), TypeError);
      await assert.rejects(b.recv({ timeoutMs: 10 }), TypeError);
      await assert.rejects(b.recv(controller.signal), TypeError);
      await assert.rejects(b.recv({ signal: controller }), TypeError);
      await assert.rejects(b.waitingFor("a", assert.fail), DeadlockError);
    }),
  ),
);

test("a message to a session that leaves it unread bounces", async () => {
  const hub = await Hub.open();
  await hub.session("a", async (a) => {
    const sent = await hub.session("b", () => a.send("b", "unread"));
    assert.equal((await a.undelivered()).id, sent.id);
  });
});

everywhere("a ring of asks between loops is refused, and the loops end with their hub", async (hub) => {
  const workers = ["ab", "bc", "ca"].map(([name, target]) =>
    hub.session(name, async (me) => {
      for await (const message of me) {
        const answer = await me.ask(target, "?").catch((error) => ({ text: names(error.cycle).join(" ") }));
        await message.reply(answer.text).catch((error) => assert.ok(error instanceof unwedge.ClosedError));
      }
    }),
  );
  await eventually(async () => (await hub.sessions()).length === 3);
  assert.equal((await hub.session("user", (me) => me.ask("a", "?"))).text, "c a b");
  await hub.close();
  await Promise.all(workers);
});

everywhere("parents that hold every slot are refused, unless they release", async (hub) => {
  const agents = hub.pool("agents", { slots: 2 });
  const outcomes = async (wait) => {
    const holds = [event(), event()];
    const parents = holds.map((held, number) =>
      hub.session(`parent ${number}`, async () => {
        const slot = await agents.acquire();
        held.set();
        await Promise.all(holds);
        const child = () => hub.session(`child ${number}`, () => agents.run(() => "done"));
        return await wait(slot, child).finally(() => slot[Symbol.asyncDispose]());
      }),
    );
    return (await Promise.all(parents.map((parent) => parent.catch((error) => error.name)))).sort();
  };
  assert.deepEqual(await outcomes((_, child) => child()), ["DeadlockError", "done"]);
  assert.deepEqual(await outcomes((slot, child) => slot.releaseDuring(child)), ["done", "done"]);
});

everywhere("siblings take turns at a lock, and a nested claim is refused", async (hub) => {
  const lock = hub.lock("git");
  await hub.session("agent", async () => {
    await Promise.all([2, 1, 0].map((behind) => lock.run(() => untilQueued(hub, behind))));
    await Promise.all([1, 2, 3].map(async () => (await lock.acquire()).close()));

    // A sibling that comes while the lock is held.
    const held = event();
    const first = lock.run(() => (held.set(), untilQueued(hub, 1)));
    await Promise.all([first, held.then(() => lock.run(() => {}))]);

    await lock.run(async () => {
      await assert.rejects(lock.acquire(), DeadlockError);
      await assert.rejects(
        task(() => lock.acquire({ timeoutMs: 0 }), { background: true }),
        unwedge.WaitTimeoutError,
      );
    });
  });

  // Outside any session or task, it is a plain semaphore.
  const slot = await lock.acquire();
  const next = lock.acquire();
  await untilQueued(hub, 1);
  await slot.close();
  await (await next).close();
});

everywhere("an abort withdraws a claim, and does not wait for a released slot", async (hub) => {
  const lock = hub.lock("git");
  const controller = new AbortController();
  const { signal } = controller;
  const isFree = event();
  const parent = hub.session("parent", (me) =>
    lock.run((slot) => slot.releaseDuring(() => (isFree.set(), me.recv({ signal }))), { signal }),
  );
  await isFree;
  const slot = await lock.acquire();
  const queued = lock.acquire({ signal });
  await untilQueued(hub, 1);
  controller.abort();
  await Promise.all([parent, queued].map((call) => assert.rejects(call, unwedge.AbortError)));
  await untilQueued(hub, 0);

  const lost = assert.rejects(slot.lost(), unwedge.ClosedError);
  await slot.close();
  await lost;
});

everywhere("a task keeps its slot after its session's end, and the session's own slot ends with it", async (hub) => {
  const [isHeld, mayEnd] = [event(), event()];
  let straggler, receiving;
  await hub.session("agent", async (me) => {
    straggler = hub.lock("git").run(() => (isHeld.set(), mayEnd));
    receiving = assert.rejects(me.recv(), unwedge.ClosedError);
    await isHeld;
  });
  await receiving;
  const next = hub.lock("git").run(() => "next", { signal: null });
  await untilQueued(hub, 1);
  mayEnd.set("first");
  assert.deepEqual(await Promise.all([straggler, next]), ["first", "next"]);
  await eventually(async () => (await hub.sessions()).length === 0);

  const forgotten = await hub.session("agent", () => hub.lock("git").acquire());
  await hub.lock("git").run(() => assert.rejects(forgotten.close(), unwedge.SlotLostError));
});

everywhere("a holder has its slot again after an inner call's abort", async (hub) => {
  const lock = hub.lock("git");
  const slot = await lock.acquire({ timeoutMs: 0 });
  let rival;
  const aborted = slot.releaseDuring(async () => {
    rival = await lock.acquire();
    await unwedge.run(...TRUE, { signal: AbortSignal.abort() });
  });
  await untilQueued(hub, 1);
  await Promise.all([rival.close(), assert.rejects(aborted, unwedge.AbortError)]);
  assert.equal((await hub.graph()).pools[0].holders.length, 1);
  await slot.close();
});

everywhere("a child may ask its parent if that is receiving, or does not wait for it", (hub) =>
  hub.session("parent", async (me) => {
    await assert.rejects(childAsks(hub, "awaited"), (error) => names(error.cycle).join() === "awaited,parent");

    const background = childAsks(hub, "background", { background: true });
    await eventually(async () => (await hub.graph()).edges.some((edge) => edge.kind === "ask"));
    await (await me.recv()).reply("yes");
    assert.equal(await background, "yes");

    const isHandling = event();
    const serve = async () => {
      for await (const message of me) {
        if (message.text === "first") {
          isHandling.set();
          await eventually(async () => (await hub.graph()).edges.filter((edge) => edge.kind === "ask").length === 2);
        }
        await message.reply("yes");
        if (message.text === "second") break;
      }
    };
    const children = [childAsks(hub, "first"), isHandling.then(() => childAsks(hub, "second"))];
    assert.deepEqual(await Promise.all([...children, serve()]), ["yes", "yes", undefined]);

    await assert.rejects(childAsks(hub, "after the loop"), DeadlockError);
  }),
);

test("a missing broker is told at once", async () => {
  await assert.rejects(Hub.connect({ socket: "nothing.sock" }), { name: "BrokerError", message: /nothing\.sock/ });
});
