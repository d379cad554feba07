// A child that the program talks to while it runs.

import { onAbort } from "./abort.js";
import { type Handle, fromWire, toWire } from "./bridge.js";
import { type Abortable, type WaitOptions, signalOf, timeoutToWire } from "./options.js";
import { type Report, type WireReport, reportOf, textOf } from "./report.js";

/** The next part of a child's output. No character is split between two chunks. */
export interface Chunk {
  readonly stream: "stdout" | "stderr";
  readonly data: Uint8Array;
  readonly text: string;
  /** If this is not 0, the chunk has no data, and stands for that many bytes which the cap dropped unread. */
  readonly missed: number;
}

// The bridge keeps a child's output for as long as it can be read. A child that nobody closes still runs to its end.
const unreachable = new FinalizationRegistry<Handle>((handle) =>
  handle.bridge.notify("forget", { process: handle.id }),
);

/** This is no method, since its closure would keep the child reachable for as long as the signal is. */
function stopOnAbort(handle: Handle, signal: AbortSignal | undefined): () => void {
  const stop = (): void => handle.bridge.notify("stop", { process: handle.id });
  if (signal?.aborted) stop();
  return onAbort(signal, stop);
}

abstract class Child implements AsyncDisposable {
  readonly pid: number;
  readonly #handle: Handle;
  readonly #ignoreSignal: () => void;
  #closing: Promise<WireReport | undefined> | undefined;

  constructor(handle: Handle, pid: number, signal: AbortSignal | undefined) {
    this.pid = pid;
    this.#handle = handle;
    this.#ignoreSignal = stopOnAbort(handle, signal);
    unreachable.register(this, handle);
  }

  /** Gives it more input. That needs `openStdin` or `pty`, unless it is piped. An abort never cuts it short. */
  async write(data: string | Uint8Array, options: Abortable = {}): Promise<void> {
    await this.call("write", { data: toWire(data) }, signalOf(options));
  }

  /** Ends its input, after what was written. */
  async closeStdin(): Promise<void> {
    await this.call("close_stdin");
  }

  /** Does what Ctrl-C does. The run goes on, unless the child ends. */
  async interrupt(): Promise<void> {
    await this.call("interrupt");
  }

  /** Says what its processes are waiting for, and signals nothing. */
  why(): Promise<string> {
    return this.call("why");
  }

  /** Waits for its end. Aborting this leaves it running. After `close`, this gives the report at once. */
  async wait(options: Abortable = {}): Promise<Report> {
    return await this.#report("wait", signalOf(options));
  }

  /** Stops it as a timeout would. */
  cancel(): Promise<Report> {
    return this.#report("stop");
  }

  /** Stops it unless it has ended, and frees its unread output. */
  async close(): Promise<void> {
    this.#ignoreSignal();
    await (this.#closing ??= this.#handle.close<WireReport>());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #report(method: string, signal?: AbortSignal): Promise<Report> {
    const final = this.#closing && (await this.#closing);
    const report = final ?? (await this.call<WireReport>(method, {}, signal));
    this.#ignoreSignal();
    return reportOf(report);
  }

  protected call<T>(method: string, params: object = {}, signal?: AbortSignal): Promise<T> {
    return this.#handle.bridge.call(method, { process: this.#handle.id, ...params }, signal);
  }

  protected async consume<T>(method: string, params: object, signal?: AbortSignal): Promise<T> {
    const [, result] = await this.#handle.bridge.take<T>(method, { process: this.#handle.id, ...params }, signal);
    return result;
  }
}

/**
 * A run from `spawn`. Its output is drained and capped, so it never waits for its reader.
 *
 * Iterating over it and its two read methods go on from the same place. A read that is aborted loses nothing.
 */
export class Process extends Child {
  /** Follows both streams until the run has ended. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk, void> {
    for (;;) {
      const chunk = await this.consume<{ stream: Chunk["stream"]; data: string; missed: number } | null>(
        "read_chunk",
        {},
      );
      if (chunk === null) return;
      const data = fromWire(chunk.data);
      yield { ...chunk, data, text: textOf(data) };
    }
  }

  /** The new text of both streams, as soon as there is any. It is empty after the timeout or the run's end. */
  async read(options: WaitOptions = {}): Promise<string> {
    return await this.consume("read_some", { timeout: null, ...timeoutToWire(options) }, options.signal);
  }

  /** The new text up to the end of `text`. It throws `ReadError` after the timeout or the run's end. */
  async readUntil(text: string, options: WaitOptions = {}): Promise<string> {
    return await this.consume("read_until", { text, timeout: null, ...timeoutToWire(options) }, options.signal);
  }

  /** Changes the size of its terminal. */
  async resize(size: { rows: number; columns: number }): Promise<void> {
    await this.call("resize", size);
  }
}

/** A run from `spawnPiped`. Its stdout is lossless, so it waits for its reader: read while you write. */
export class PipedProcess extends Child {
  /** The bytes of its stdout, as they come. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array, void> {
    for (let bytes = await this.read(); bytes.length > 0; bytes = await this.read()) yield bytes;
  }

  /** The next bytes of its stdout, as soon as there are any, or none at its end. */
  async read(options: Abortable = {}): Promise<Uint8Array> {
    return fromWire(await this.consume("read_pipe", { line: false }, signalOf(options)));
  }

  /** The next line of its stdout with its end, of up to 64 MiB, or no bytes at the end of stdout. */
  async readLine(options: Abortable = {}): Promise<Uint8Array> {
    return fromWire(await this.consume("read_pipe", { line: true }, signalOf(options)));
  }
}
