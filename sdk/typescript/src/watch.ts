// Resumes a watch from its cursor after a failure.

import type { DescMethod, Message } from "@bufbuild/protobuf";
import { getBackoffMs, sleep } from "./backoff.js";
import { CopseError, isTokenError, isTransientError } from "./errors.js";
import { ErrorReason } from "./generated/index.js";
import type { CallOptions, Transport } from "./transport.js";

export function isWatch(method: DescMethod): boolean {
  return method.methodKind === "server_streaming" && "cursor" in method.input.field && "cursor" in method.output.field;
}

/**
 * Yields one response for each snapshot or change, however many messages it spans, and each exactly once. After
 * `CURSOR_EXPIRED`, the next response is a new snapshot.
 *
 * Once connected, it outlasts any outage. Until then it fails at the client's timeout, as for a wrong address.
 */
export async function* watchWithResume(
  transport: Transport,
  method: DescMethod,
  request: { cursor?: string },
  options: CallOptions = {},
): AsyncGenerator<Message, void> {
  const startedAt = Date.now();
  const deadline = startedAt + (options.timeoutMs ?? Infinity);
  let retryDeadline = Math.min(deadline, startedAt + transport.settings.timeoutMs);
  let cursor = request.cursor ?? "";
  let failureCount = 0;
  const recordConnection = () => {
    retryDeadline = deadline;
  };
  for (;;) {
    const token = transport.readToken();
    const timeoutMs = options.timeoutMs === undefined ? undefined : Math.max(1, deadline - Date.now());
    const messages = transport.callStream(
      method,
      [{ ...request, cursor }],
      { ...options, timeoutMs },
      recordConnection,
    );
    let update: Message | undefined;
    try {
      for await (const message of messages) {
        update = update ? mergeMessages(method, update, message) : message;
        const nextCursor = Reflect.get(message, "cursor") as string;
        if (!nextCursor) continue;
        [cursor, failureCount] = [nextCursor, 0];
        yield update;
        update = undefined;
      }
      // The final message of a watch that ends has no cursor.
      if (update) yield update;
      return;
    } catch (error) {
      if (cursor && error instanceof CopseError && error.reason === ErrorReason.CURSOR_EXPIRED) {
        cursor = "";
        continue;
      }
      // Copse ends a stream when its token expires.
      const isTokenRenewed = isTokenError(error) && transport.readToken() !== token;
      const backoffMs = getBackoffMs(++failureCount);
      if (!(isTokenRenewed || isTransientError(error)) || Date.now() + backoffMs >= retryDeadline) throw error;
      await sleep(backoffMs, options.signal);
    }
  }
}

/** Returns `later`, with the items of `earlier` before its own in each repeated field. Consumes both. */
function mergeMessages(method: DescMethod, earlier: Message, later: Message): Message {
  for (const { fieldKind, localName } of method.output.fields) {
    if (fieldKind !== "list") continue;
    const items = Reflect.get(earlier, localName) as unknown[];
    for (const item of Reflect.get(later, localName) as unknown[]) items.push(item);
    Reflect.set(later, localName, items);
  }
  return later;
}
