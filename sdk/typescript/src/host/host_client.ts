// The host's RPCs. All are idempotent, so they are retried throughout an outage.

import { type DescMethod, fromBinary } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";
import { getBackoffMs, sleep } from "../backoff.js";
import { formatError, isTokenError, isTransientError } from "../errors.js";
import { HostService } from "../generated/index.js";
import { Replicas } from "../replicas.js";
import { encodeMessage, type RequestOf, type ResponseOf, Transport } from "../transport.js";
import type { PostNotice, WorkerConfig } from "./messages.js";

/** The first attempt's timeout. It lets a lost `accepted` report be repeated before its offer expires. */
const INITIAL_RESPONSE_TIMEOUT_MS = 4000;
/** The timeout doubles up to this, so that a large report gets through on a slow link. */
const MAX_RESPONSE_TIMEOUT_MS = 120_000;
const LEAVE_TIMEOUT_MS = 5000;
/** How long before its expiry a token counts as expiring. At least one poll starts in this time. */
const TOKEN_EXPIRY_MARGIN_MS = 60_000;
const TOKEN_RENEWAL_HEARTBEAT_TIMEOUT_MS = 3_600_000;

export class HostClient {
  readonly #config: WorkerConfig;
  readonly #postNotice: PostNotice;
  readonly #transport: Transport;
  /** Whether a call has succeeded, which shows that the token file once held a valid token. */
  #hasSucceeded = false;
  /** Makes an outage log once, not for each failed call. */
  #isInOutage = false;

  constructor(config: WorkerConfig, postNotice: PostNotice) {
    const { settings } = config;
    this.#config = config;
    this.#postNotice = postNotice;
    this.#transport = new Transport(new Replicas(settings.address, settings.tlsCa), settings);
  }

  /** Calls `method` until it succeeds or fails permanently. `waitMs` is how long Copse may hold the request. */
  async callWithRetries<M extends DescMethod>(
    method: M,
    buildRequest: () => RequestOf<M>,
    { waitMs = 0, signal }: { waitMs?: number; signal?: AbortSignal } = {},
  ): Promise<ResponseOf<M>> {
    let timeoutMs = INITIAL_RESPONSE_TIMEOUT_MS;
    for (let failureCount = 1; ; failureCount++) {
      try {
        const request = encodeMessage(method.input, buildRequest());
        const response = await this.#transport.attemptCall(method, request, Date.now() + waitMs + timeoutMs, {
          signal,
        });
        if (this.#isInOutage) this.#postNotice({ type: "log", level: "info", message: "Copse is reachable again" });
        [this.#hasSucceeded, this.#isInOutage] = [true, false];
        return fromBinary<M["output"]>(method.output, response);
      } catch (error) {
        const { tokenFile, address } = this.#config.settings;
        if (isTransientError(error)) {
          if (error.code === status.DEADLINE_EXCEEDED) timeoutMs = Math.min(2 * timeoutMs, MAX_RESPONSE_TIMEOUT_MS);
          this.#recordOutage(`cannot reach Copse at ${address}, and will keep trying: ${formatError(error)}`);
        } else if (isTokenError(error) && tokenFile && this.#hasSucceeded) {
          this.#recordOutage(`waiting for a new token in ${tokenFile}: ${formatError(error)}`);
        } else {
          throw error;
        }
      }
      await sleep(Math.min(getBackoffMs(failureCount), this.#config.heartbeatTimeoutMs / 4), signal);
    }
  }

  /** An expired token cannot send heartbeats, so the timeout is raised shortly before the expiry of a renewable one. */
  getHeartbeatTimeoutMs(): number {
    const { settings, heartbeatTimeoutMs } = this.#config;
    const isExpiring =
      settings.tokenFile && getExpiry(this.#transport.readToken()) <= Date.now() + TOKEN_EXPIRY_MARGIN_MS;
    return isExpiring ? TOKEN_RENEWAL_HEARTBEAT_TIMEOUT_MS : heartbeatTimeoutMs;
  }

  /** If this fails, the heartbeat timeout has the same effect. */
  async leave(): Promise<void> {
    if (!this.#hasSucceeded && this.#isInOutage) return;
    const { hostId } = this.#config;
    await this.#transport.callUnary(HostService.method.leave, { hostId }, { timeoutMs: LEAVE_TIMEOUT_MS });
  }

  #recordOutage(message: string): void {
    if (!this.#isInOutage) this.#postNotice({ type: "log", level: "warn", message });
    this.#isInOutage = true;
  }
}

/** Returns the expiry of the JWT `token` in milliseconds since the epoch, or NaN if it has none. */
function getExpiry(token: string): number {
  try {
    return 1000 * JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString()).exp;
  } catch {
    return NaN;
  }
}
