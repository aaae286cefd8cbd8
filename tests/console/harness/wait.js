// Polling and concurrency helpers. Tests wait for conditions, never for a fixed duration.

import { setTimeout as sleep } from "node:timers/promises";

/** The timeout of every wait. It is long enough for a heavily loaded machine. */
export const WAIT_TIMEOUT_MS = 240_000;

/** Polls `condition` and returns its first truthy result. Throws after `WAIT_TIMEOUT_MS`. */
export async function waitUntil(description, condition) {
  const deadline = Date.now() + WAIT_TIMEOUT_MS;
  while (Date.now() < deadline) {
    const result = await condition();
    if (result) return result;
    await sleep(25);
  }
  throw new Error(`timed out after ${WAIT_TIMEOUT_MS} ms waiting for ${description}`);
}

/** Calls `task(0)` to `task(count - 1)`, with at most `concurrency` calls in progress. */
export async function runConcurrently(count, task, concurrency = 64) {
  let nextIndex = 0;
  const runWorker = async () => {
    while (nextIndex < count) await task(nextIndex++);
  };
  await Promise.all(Array.from({ length: concurrency }, runWorker));
}
