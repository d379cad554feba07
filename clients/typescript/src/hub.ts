// Where sessions meet: in this process, or through a broker.

import { type Bridge, type Handle, currentBridge, toWire } from "./bridge.js";
import { context, inBlock, task } from "./context.js";
import { ClosedError, type Peer } from "./errors.js";
import { type Abortable, checkNames } from "./options.js";
import { Pool } from "./pool.js";
import { Session } from "./session.js";

/** They are like the command's `--dir`, `--socket` and `--scope`, and have the same defaults. */
export interface ConnectOptions extends Abortable {
  dir?: string | undefined;
  socket?: string | undefined;
  scope?: string | undefined;
}

export interface SessionOptions {
  /** Nobody waits for it. */
  background?: boolean | undefined;
  /** On a broker, this lets it get its mail again after a restart. */
  id?: string | undefined;
}

export interface Edge {
  readonly waiter: Peer;
  readonly target: Peer;
  /** `any` is one member of a wait for any of several. */
  readonly kind: "ask" | "wait" | "any";
}

export interface PoolState {
  readonly name: string;
  readonly slots: number;
  readonly holders: readonly Peer[];
  readonly queue: readonly Peer[];
}

/** Who waits for whom, and for which slots. */
export interface Graph {
  readonly edges: readonly Edge[];
  readonly pools: readonly PoolState[];
}

/** A group of sessions and pools. After the loss of the `unwedge` process, it opens again, empty. */
export class Hub implements AsyncDisposable {
  readonly #broker: object | null;
  #opening: { bridge: Bridge; handle: Promise<Handle> } | undefined;
  #isClosed = false;

  private constructor(broker: object | null) {
    this.#broker = broker;
  }

  /** A hub for the sessions of this thread. */
  static async open(): Promise<Hub> {
    const hub = new Hub(null);
    await hub.#handle();
    return hub;
  }

  /** A hub whose sessions and pools are a broker's, and so are shared. A broker is started if none answers. */
  static async connect(options: ConnectOptions = {}): Promise<Hub> {
    checkNames(options, ["dir", "socket", "scope", "signal"]);
    const { dir, socket, scope } = options;
    const hub = new Hub({ dir: dir && toWire(dir), socket: socket && toWire(socket), scope });
    // This reaches the broker, so that an error comes here and not at the first use.
    await hub.#call("sessions", options.signal);
    return hub;
  }

  /** Runs `body` as a session. One that is opened inside another is that one's child, which it waits for. */
  async session<T>(name: string, body: (me: Session) => T | PromiseLike<T>, options: SessionOptions = {}): Promise<T> {
    if (typeof body !== "function") throw new TypeError("a session is opened as hub.session(name, body, options)");
    checkNames(options, ["background", "id"]);
    if (options.background) return await task(() => this.session(name, body, { id: options.id }), { background: true });

    const hub = await this.#handle();
    const params = { hub: hub.id, name, session_id: options.id, context: context() };
    const [handle, peer] = await hub.bridge.open<Peer>("open_session", params);
    try {
      return await inBlock({ session: handle.id }, () => body(new Session(handle, peer)));
    } finally {
      await handle.close();
    }
  }

  /** The pool with this name. All who use it at one time must give the same size. */
  pool(name: string, options: { slots: number }): Pool {
    return new Pool(() => this.#handle(), name, options.slots);
  }

  /** A pool of one slot. It is not reentrant. */
  lock(name: string): Pool {
    return this.pool(name, { slots: 1 });
  }

  /** The sessions that can be reached, oldest first. */
  sessions(): Promise<Peer[]> {
    return this.#call("sessions");
  }

  graph(): Promise<Graph> {
    return this.#call("graph");
  }

  /** Ends all its sessions. On a broker, a slot that a task still uses stays held until it is closed. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await (await this.#opening?.handle)?.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #call<T>(method: string, signal?: AbortSignal): Promise<T> {
    const hub = await this.#handle();
    return await hub.bridge.call(method, { hub: hub.id }, signal);
  }

  async #handle(): Promise<Handle> {
    if (this.#isClosed) throw new ClosedError("the hub is closed", "closed");
    if (this.#opening === undefined || this.#opening.bridge.failure !== undefined) {
      const bridge = currentBridge();
      const opened = bridge.open("open_hub", { broker: this.#broker });
      this.#opening = { bridge, handle: opened.then(([handle]) => handle) };
    }
    return await this.#opening.handle;
  }
}
