// Locks and slots.

import type { Handle } from "./bridge.js";
import { context, task } from "./context.js";
import { BridgeError, SlotLostError } from "./errors.js";
import { type Abortable, type WaitOptions, signalOf, timeoutToWire } from "./options.js";

/** One slot of a pool, which is held until it is closed. */
export class Slot implements AsyncDisposable {
  readonly #handle: Handle;
  readonly #signal: AbortSignal | undefined;

  constructor(handle: Handle, signal: AbortSignal | undefined) {
    this.#handle = handle;
    this.#signal = signal;
  }

  /**
   * Frees the slot while `body` waits for others who may need it, and then queues for it again.
   *
   * Concurrent calls may release the same slot, and the last to end takes it again, even after an error. But once the
   * signal under which the slot was acquired is aborted during the release, this throws without the slot.
   */
  async releaseDuring<T>(body: () => T | PromiseLike<T>): Promise<T> {
    const { bridge, id } = this.#handle;
    // One that was aborted before is taken for a timeout of the first wait alone.
    const signal = this.#signal?.aborted ? undefined : this.#signal;
    const [release] = await bridge.open("release", { slot: id });
    try {
      return await body();
    } finally {
      release.closeSoon();
      await bridge.call("regain", { slot: id }, signal);
    }
  }

  /** Throws once the slot is no longer held for good, as after a broker's loss. Race it against the work. */
  async lost(options: Abortable = {}): Promise<never> {
    return await this.#handle.bridge.call("lost", { slot: this.#handle.id }, signalOf(options));
  }

  /** Frees the slot. It throws `SlotLostError` if the slot was lost meanwhile. */
  async close(): Promise<void> {
    try {
      await this.#handle.bridge.call("close", { id: this.#handle.id });
    } catch (cause) {
      if (!(cause instanceof BridgeError)) throw cause;
      throw new SlotLostError(`the slot was lost: ${cause.message}`, "slot_lost", { cause });
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** A named set of slots, from `Hub.pool`. They are granted first come, first served. */
export class Pool {
  readonly name: string;
  readonly slots: number;
  readonly #hub: () => Promise<Handle>;

  constructor(hub: () => Promise<Handle>, name: string, slots: number) {
    this.name = name;
    this.slots = slots;
    this.#hub = hub;
  }

  /**
   * Takes a slot for the enclosing session or task, all of whose later work then counts as done under that slot. A
   * session's own slot ends with it. For work that runs beside other work, use `run`.
   *
   * It waits 10 minutes by default, and throws `DeadlockError` at once if no slot could ever come.
   */
  async acquire(options: WaitOptions = {}): Promise<Slot> {
    const params = { pool: this.name, slots: this.slots, context: context(), ...timeoutToWire(options) };
    const hub = await this.#hub();
    const [handle] = await hub.bridge.take("acquire", { hub: hub.id, ...params }, options.signal);
    return new Slot(handle, options.signal);
  }

  /** Holds a slot while `body` runs, as a task of its own. */
  run<T>(body: (slot: Slot) => T | PromiseLike<T>, options: WaitOptions = {}): Promise<T> {
    return task(async () => {
      const slot = await this.acquire(options);
      let result: T;
      try {
        result = await body(slot);
      } catch (error) {
        // The body's own error says more than a lost slot does.
        await slot.close().catch(() => {});
        throw error;
      }
      await slot.close();
      return result;
    });
  }
}
