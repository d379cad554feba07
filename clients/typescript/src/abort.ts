// Listening to an `AbortSignal`.

/** Many calls may share one signal, and Node warns of a leak from its eleventh listener on. So each has just one. */
const callbacks = new WeakMap<AbortSignal, Set<() => void>>();

/** As for `fetch`, `null` is no signal. */
export function checkSignal(signal: AbortSignal | undefined): void {
  if (signal && typeof signal.addEventListener !== "function") throw new TypeError("signal must be an AbortSignal");
}

/** Has `callback` called when `signal` is aborted, until the returned function is called. */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  checkSignal(signal);
  if (!signal) return () => {};
  const ours = callbacks.get(signal) ?? listenTo(signal);
  ours.add(callback);
  return () => ours.delete(callback);
}

function listenTo(signal: AbortSignal): Set<() => void> {
  const ours = new Set<() => void>();
  signal.addEventListener("abort", () => {
    for (const callback of ours) callback();
  });
  callbacks.set(signal, ours);
  return ours;
}
