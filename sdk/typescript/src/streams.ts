// Adapts a gRPC duplex stream to iterators, with backpressure in both directions.

import type { ClientDuplexStream } from "@grpc/grpc-js";

type Call = ClientDuplexStream<Buffer, Buffer>;

/** Writes `requests` and half-closes `call`. Stops early if the call ends. */
export async function writeRequests<T>(
  call: Call,
  requests: Iterable<T> | AsyncIterable<T>,
  encodeRequest: (request: T) => Buffer,
): Promise<void> {
  let hasEnded = false;
  let resumeWriting = () => {};
  call.on("drain", () => resumeWriting());
  call.on("status", () => {
    hasEnded = true;
    resumeWriting();
  });
  for await (const request of requests) {
    if (!hasEnded && !call.write(encodeRequest(request))) {
      await new Promise<void>((resolve) => {
        resumeWriting = resolve;
      });
    }
    if (hasEnded) return;
  }
  call.end();
}

/**
 * Yields every response, and returns when the call ends with any status. The stream's own iterator would discard the
 * buffered responses of a call that fails.
 */
export async function* readResponses(call: Call): AsyncGenerator<Buffer, void> {
  let hasEnded = false;
  let resumeReading = () => {};
  call.on("error", () => {}); // The "status" event has the same error.
  call.on("readable", () => resumeReading());
  call.on("status", () => {
    hasEnded = true;
    resumeReading();
  });
  for (;;) {
    const response: Buffer | null = call.read();
    if (response !== null) yield response;
    else if (hasEnded) return;
    else {
      await new Promise<void>((resolve) => {
        resumeReading = resolve;
      });
    }
  }
}
