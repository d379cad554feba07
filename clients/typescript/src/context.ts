// Where in the program a call is made. The bridge infers from that who waits for it.

import { AsyncLocalStorage } from "node:async_hooks";

import { newId } from "./bridge.js";

type Block = { session: number } | { task: number } | { background: number };

/** The blocks that the running code is in, outermost first. */
const blocks = new AsyncLocalStorage<readonly Block[]>();

export function context(): object {
  return { blocks: blocks.getStore() ?? [] };
}

export function inBlock<T>(block: Block, body: () => T): T {
  return blocks.run([...(blocks.getStore() ?? []), block], body);
}

/**
 * Runs `body` as work of its own, beside the other work of its session. So a slot that it acquires is held only
 * for what it does itself. With `background`, no enclosing session or slot counts as waiting for it.
 */
export function task<T>(body: () => T, options: { background?: boolean | undefined } = {}): T {
  return inBlock(options.background ? { background: newId() } : { task: newId() }, body);
}
