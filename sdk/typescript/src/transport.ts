// Makes gRPC calls from method descriptors, with metadata, deadlines and retries.

import { randomUUID } from "node:crypto";
import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  getOption,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { type Duration, DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import * as grpc from "@grpc/grpc-js";
import { getBackoffMs, sleep } from "./backoff.js";
import { CopseError, convertStatus, isTransientError } from "./errors.js";
import { PolicyService, rule } from "./generated/index.js";
import type { Replicas } from "./replicas.js";
import { checkTimeout, type Settings } from "./settings.js";
import { readResponses, writeRequests } from "./streams.js";
import { TokenFile } from "./token_file.js";

/** The time added to the deadline of a blocking RPC whose request sets no `wait`. No RPC's default is longer. */
const DEFAULT_WAIT_MS = 60_000;
const CONNECTION_CHECK_INTERVAL_MS = 5;

export interface CallOptions {
  /** The deadline of the whole call, including its retries and its `wait`. Default: the client's, plus the `wait`. */
  timeoutMs?: number | undefined;
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Default: a random key, which only this call's retries share. */
  idempotencyKey?: string | undefined;
  /** Additional gRPC metadata. */
  metadata?: Readonly<Record<string, string>> | undefined;
}

export type RequestOf<M extends DescMethod> = MessageInitShape<M["input"]>;
export type ResponseOf<M extends DescMethod> = MessageShape<M["output"]>;

export function encodeMessage<D extends DescMessage>(schema: D, message: MessageInitShape<D>): Buffer {
  const bytes = toBinary(schema, create(schema, message));
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

const passBytes = (bytes: Buffer): Buffer => bytes;
const getPath = (method: DescMethod): string => `/${method.parent.typeName}/${method.name}`;

/** Returns how long Copse may hold `request` before it responds. */
function getWaitMs(method: DescMethod, request: object): number {
  if (!getOption(method, rule).waits) return 0;
  const { wait, poll } = request as { wait?: Duration; poll?: { wait?: Duration } };
  const duration = wait ?? poll?.wait;
  return duration ? Math.max(0, durationMs(create(DurationSchema, duration))) : DEFAULT_WAIT_MS;
}

export class Transport {
  readonly replicas: Replicas;
  readonly settings: Settings;
  readonly #tokenFile: TokenFile | undefined;

  /** Shares the token file of `parent`, if it is the same one, so that its last token is kept. */
  constructor(replicas: Replicas, settings: Settings, parent?: Transport) {
    this.replicas = replicas;
    this.settings = settings;
    if (parent?.settings.tokenFile === settings.tokenFile) this.#tokenFile = parent.#tokenFile;
    else if (settings.tokenFile) this.#tokenFile = new TokenFile(settings.tokenFile);
  }

  readToken(): string {
    return this.#tokenFile?.readToken() ?? this.settings.token;
  }

  /** Calls a unary RPC, and retries transient failures with one idempotency key until the deadline. */
  async callUnary<M extends DescMethod>(
    method: M,
    request: RequestOf<M>,
    options: CallOptions = {},
  ): Promise<ResponseOf<M>> {
    const isCheck = method.parent === PolicyService;
    const waitMs = isCheck || options.timeoutMs !== undefined ? 0 : getWaitMs(method, request);
    const idempotencyKey = options.idempotencyKey ?? (isCheck ? undefined : randomUUID());
    const encodedRequest = encodeMessage(method.input, request);
    const response = await this.callEncoded(method, encodedRequest, { ...options, idempotencyKey }, waitMs);
    return fromBinary<M["output"]>(method.output, response);
  }

  /** Like `callUnary`, for encoded messages. Up to `waitMs` of each attempt does not count toward the deadline. */
  async callEncoded(method: DescMethod, request: Buffer, options: CallOptions, waitMs = 0): Promise<Buffer> {
    let deadline = Date.now() + checkTimeout("timeoutMs", options.timeoutMs ?? this.settings.timeoutMs);
    let reportedError: CopseError | undefined;
    for (let failureCount = 1; ; failureCount++) {
      const startedAt = Date.now();
      try {
        return await this.attemptCall(method, request, deadline + waitMs, options);
      } catch (error) {
        deadline += Math.min(Date.now() - startedAt, waitMs);
        const backoffMs = getBackoffMs(failureCount);
        if (!isTransientError(error)) throw error;
        // If the deadline interrupted a retry, the earlier failure is the cause.
        if (error.code !== grpc.status.DEADLINE_EXCEEDED || !reportedError) reportedError = error;
        if (Date.now() + backoffMs >= deadline) throw reportedError;
        await sleep(backoffMs, options.signal);
      }
    }
  }

  /** Calls a unary RPC once. `deadline` is in milliseconds since the epoch. */
  async attemptCall(method: DescMethod, request: Buffer, deadline: number, options: CallOptions): Promise<Buffer> {
    const { signal } = options;
    const stub = this.replicas.pickStub() ?? (await this.#waitForStub(deadline, signal));
    signal?.throwIfAborted();
    const { promise, resolve } = Promise.withResolvers<Buffer | grpc.StatusObject>();
    // A gRPC deadline adds several percent to a check's latency, and a check leaves no work for Copse to cancel.
    const hasLocalDeadline = method.parent === PolicyService;
    const call = stub.makeUnaryRequest(
      getPath(method),
      passBytes,
      passBytes,
      request,
      this.#createMetadata(options),
      hasLocalDeadline ? {} : { deadline },
      (error, response) => resolve(error ?? (response as Buffer)),
    );
    const expireCall = () => {
      const details = `no response from ${this.settings.address} before the deadline`;
      resolve({ code: grpc.status.DEADLINE_EXCEEDED, details, metadata: new grpc.Metadata() });
      call.cancel();
    };
    const timer = hasLocalDeadline ? setTimeout(expireCall, Math.max(1, deadline - Date.now())) : undefined;
    const untrackCall = this.#trackCall(call, signal);
    const result = await promise;
    clearTimeout(timer);
    untrackCall();
    if (!Buffer.isBuffer(result)) this.#throwStatus(result, stub, signal);
    return result;
  }

  /**
   * Calls an RPC that streams in either direction, once, with no deadline unless `options` has one. `onConnect` is
   * called when the response headers arrive.
   */
  async *callStream<M extends DescMethod>(
    method: M,
    requests: Iterable<RequestOf<M>> | AsyncIterable<RequestOf<M>>,
    options: CallOptions = {},
    onConnect: () => void = () => {},
  ): AsyncGenerator<ResponseOf<M>, void> {
    const { signal, timeoutMs } = options;
    const deadline = timeoutMs === undefined ? Infinity : Date.now() + checkTimeout("timeoutMs", timeoutMs);
    const connectDeadline = Math.min(deadline, Date.now() + this.settings.timeoutMs);
    const stub = this.replicas.pickStub() ?? (await this.#waitForStub(connectDeadline, signal));
    signal?.throwIfAborted();
    const metadata = this.#createMetadata(options);
    const call = stub.makeBidiStreamRequest(getPath(method), passBytes, passBytes, metadata, { deadline });
    const untrackCall = this.#trackCall(call, signal);
    const { promise: statusPromise, resolve } = Promise.withResolvers<grpc.StatusObject>();
    call.on("metadata", onConnect).on("status", resolve);
    let requestFailure: { error: unknown } | undefined;
    writeRequests(call, requests, (request) => encodeMessage(method.input, request)).catch((error: unknown) => {
      requestFailure = { error };
      call.cancel();
    });
    try {
      for await (const response of readResponses(call)) {
        signal?.throwIfAborted();
        yield fromBinary<M["output"]>(method.output, response);
      }
      const finalStatus = await statusPromise;
      if (requestFailure) throw requestFailure.error;
      if (finalStatus.code !== grpc.status.OK) this.#throwStatus(finalStatus, stub, signal);
    } finally {
      untrackCall();
      call.cancel();
    }
  }

  async #waitForStub(deadline: number, signal: AbortSignal | undefined): Promise<grpc.Client> {
    while (Date.now() < deadline) {
      await sleep(CONNECTION_CHECK_INTERVAL_MS, signal);
      const stub = this.replicas.pickStub();
      if (stub) return stub;
    }
    throw new CopseError({ code: grpc.status.UNAVAILABLE, details: `cannot connect to ${this.settings.address}` });
  }

  #createMetadata({ idempotencyKey, metadata: extraEntries }: CallOptions): grpc.Metadata {
    const { namespace, caller, traceparent } = this.settings;
    const token = this.readToken();
    const metadata = new grpc.Metadata();
    metadata.set("copse-whole-responses", "true");
    if (token) metadata.set("authorization", `Bearer ${token}`);
    if (namespace) metadata.set("copse-namespace", namespace);
    if (caller) metadata.set("copse-caller", caller);
    if (traceparent) metadata.set("traceparent", traceparent);
    if (idempotencyKey) metadata.set("idempotency-key", idempotencyKey);
    if (extraEntries) for (const [key, value] of Object.entries(extraEntries)) metadata.set(key, value);
    return metadata;
  }

  /** Cancels `call` if `signal` aborts or the client closes, until the returned function is called. */
  #trackCall(call: { cancel(): void }, signal: AbortSignal | undefined): () => void {
    const cancelCall = () => call.cancel();
    signal?.addEventListener("abort", cancelCall);
    this.replicas.activeCalls.add(call);
    return () => {
      signal?.removeEventListener("abort", cancelCall);
      this.replicas.activeCalls.delete(call);
    };
  }

  #throwStatus(status: grpc.StatusObject, stub: grpc.Client, signal: AbortSignal | undefined): never {
    signal?.throwIfAborted();
    this.replicas.checkOpen();
    const error = convertStatus(status);
    if (isTransientError(error)) this.replicas.recordFailure(stub);
    throw error;
  }
}
