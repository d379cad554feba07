// A session, and its messages.

import type { Handle } from "./bridge.js";
import { context } from "./context.js";
import { ClosedError, type Peer } from "./errors.js";
import { type Abortable, type WaitOptions, signalOf, timeoutToWire } from "./options.js";

/** A file or a snippet from a pi session. */
export interface Attachment {
  readonly name: string;
  readonly content: string;
}

export interface Sent {
  readonly id: string;
  /** A broker queues a message for a session that has left. */
  readonly status: "delivered" | "queued";
}

/** A message that was accepted, and will not be handled. */
export interface Undelivered {
  readonly id: string;
  readonly to: Peer;
  readonly reason: string;
}

interface WireMessage extends Pick<Message, "id" | "sender" | "text" | "late" | "failed" | "attachments"> {
  expects_reply: boolean;
}

const unanswerable = new FinalizationRegistry<Handle>((handle) => handle.closeSoon());

/** A plain message, an ask or a reply. An ask that is garbage-collected unanswered fails for its sender. */
export class Message {
  readonly id: string;
  readonly sender: Peer;
  readonly text: string;
  readonly expectsReply: boolean;
  /** Whether it is a reply that came after its ask had ended. */
  readonly late: boolean;
  /** Whether it is such a reply that reports a failure. */
  readonly failed: boolean;
  readonly attachments: readonly Attachment[];
  readonly #handle: Handle;

  constructor(handle: Handle, wire: WireMessage) {
    this.id = wire.id;
    this.sender = wire.sender;
    this.text = wire.text;
    this.expectsReply = wire.expects_reply;
    this.late = wire.late;
    this.failed = wire.failed;
    this.attachments = wire.attachments;
    this.#handle = handle;
    if (this.expectsReply) unanswerable.register(this, handle);
  }

  /** Answers the ask. That is never refused for deadlock. */
  async reply(text: string): Promise<void> {
    await this.#handle.bridge.call("reply", { ask: this.#handle.id, text });
  }

  /** Answers the ask with a failure, which its sender gets as `AskFailedError`. */
  async fail(reason: string): Promise<void> {
    await this.#handle.bridge.call("fail", { ask: this.#handle.id, text: reason });
  }

  /** Resolves once nobody waits for the answer. Race it against the work, to stop early. */
  async unwanted(options: Abortable = {}): Promise<void> {
    await this.#handle.bridge.call("unwanted", { ask: this.#handle.id }, signalOf(options));
  }
}

/** A string is a session's name or id. */
type Address = string | Peer | Session;

/** An agent as others address it, from `Hub.session`. */
export class Session {
  readonly peer: Peer;
  readonly #handle: Handle;

  constructor(handle: Handle, peer: Peer) {
    this.peer = peer;
    this.#handle = handle;
  }

  /** Asks, and waits for the reply: 10 minutes by default. A wait that would deadlock throws `DeadlockError`. */
  async ask(to: Address, text: string, options: WaitOptions = {}): Promise<Message> {
    const params = this.#params({ to: addressOf(to), text, ...timeoutToWire(options) });
    return new Message(...(await this.#handle.bridge.take<WireMessage>("ask", params, options.signal)));
  }

  /** Asks several, and takes the first answer. It is refused only if all of them would be stuck. */
  async askAny(to: readonly Address[], text: string, options: WaitOptions = {}): Promise<Message> {
    const params = this.#params({ to: to.map(addressOf), text, ...timeoutToWire(options) });
    return new Message(...(await this.#handle.bridge.take<WireMessage>("ask_any", params, options.signal)));
  }

  /** Sends a message that needs no reply. */
  async send(to: Address, text: string, options: Abortable = {}): Promise<Sent> {
    return await this.#handle.bridge.call("send", this.#params({ to: addressOf(to), text }), signalOf(options));
  }

  /** The next message, ask or late reply. If this is aborted, that message stays unread. */
  async recv(options: Abortable = {}): Promise<Message> {
    return new Message(...(await this.#handle.bridge.take<WireMessage>("recv", this.#params(), signalOf(options))));
  }

  /** Receives until the session closes. Meanwhile it counts as able to answer, unless the loop itself waits. */
  async *messages(options: Abortable = {}): AsyncGenerator<Message, void> {
    let loop: Handle | undefined;
    try {
      [loop] = await this.#handle.bridge.open("begin_loop", this.#params(), signalOf(options));
      for (;;) yield await this.recv(options);
    } catch (error) {
      if (!(error instanceof ClosedError)) throw error;
    } finally {
      loop?.closeSoon();
    }
  }

  [Symbol.asyncIterator](): AsyncGenerator<Message, void> {
    return this.messages();
  }

  /** Waits for the next of this session's messages to bounce. */
  async undelivered(options: Abortable = {}): Promise<Undelivered> {
    const [, bounce] = await this.#handle.bridge.take<Undelivered>("undelivered", this.#params(), signalOf(options));
    return bounce;
  }

  /** Declares a wait that is not inferred, such as one for an HTTP call that `other` serves, while `body` runs. */
  async waitingFor<T>(other: Address, body: () => T | PromiseLike<T>): Promise<T> {
    const [wait] = await this.#handle.bridge.open("wait_for", this.#params({ other: addressOf(other) }));
    try {
      return await body();
    } finally {
      wait.closeSoon();
    }
  }

  /** Says what it is doing, for `unwedge list`. */
  async setStatus(status: string): Promise<void> {
    await this.#handle.bridge.call("set_status", this.#params({ status }));
  }

  #params(params: object = {}): object {
    return { session: this.#handle.id, context: context(), ...params };
  }
}

function addressOf(session: Address): string {
  if (session instanceof Session) return session.peer.id;
  return typeof session === "string" ? session : session.id;
}
