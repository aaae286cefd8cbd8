import { setTimeout } from "node:timers/promises";

const INITIAL_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1000;

/** Returns the delay after `failureCount` consecutive failures. Jitter keeps clients from retrying simultaneously. */
export function getBackoffMs(failureCount: number): number {
  return Math.min(INITIAL_BACKOFF_MS * 2 ** (failureCount - 1), MAX_BACKOFF_MS) * (0.5 + Math.random() / 2);
}

/** Rejects with `signal.reason` if `signal` aborts first. */
export async function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  await setTimeout(milliseconds, undefined, { signal }).catch(() => signal?.throwIfAborted());
}
