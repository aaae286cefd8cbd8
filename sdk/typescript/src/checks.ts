// Combines concurrent send checks into one call.

import { isTokenError, isTransientError } from "./errors.js";
import {
  type CheckSendResponse,
  type CheckToolResponse,
  PolicyService,
  type SendKind,
  Verdict,
} from "./generated/index.js";
import type { CallOptions, RequestOf, Transport } from "./transport.js";

const MAX_BATCH_CHECKS = 1000;
/** A check with longer parties is sent alone, so that its transfer does not delay a batch. */
const MAX_BATCHED_PARTIES_LENGTH = 1024;

/** `allowed` is true only for `Verdict.ALLOW`. For `Verdict.ABSTAIN`, apply your own policy. */
export type SendDecision = CheckSendResponse & { readonly allowed: boolean };
/** `allowed` is true only for `Verdict.ALLOW`. For `Verdict.ABSTAIN`, apply your own policy. */
export type ToolDecision = CheckToolResponse & { readonly allowed: boolean };

export interface CheckSendOptions extends Pick<CallOptions, "timeoutMs"> {
  /** Default: a message. */
  kind?: SendKind | undefined;
  /** Accepts a result from this or any later revision instead of requiring the newest. */
  atLeastRevision?: bigint | undefined;
}

interface PendingCheck {
  readonly request: RequestOf<typeof PolicyService.method.checkSend>;
  readonly resolve: (decision: SendDecision) => void;
  readonly reject: (error: unknown) => void;
}

export function toDecision<T extends { verdict: Verdict }>(response: T): T & { allowed: boolean } {
  return Object.assign(response, { allowed: response.verdict === Verdict.ALLOW });
}

/**
 * Sends the checks of one event loop iteration in one call. A check never waits for a timer or for another call, and
 * never gets the result of a call that was sent before it was requested.
 */
export class CheckBatcher {
  readonly #transport: Transport;
  /** The unsent checks, by their timeout. */
  #queues = new Map<number, PendingCheck[]>();
  #callsInFlight = 0;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  checkSend(sender: string, target: string, options: CheckSendOptions = {}): Promise<SendDecision> {
    const { kind, atLeastRevision, timeoutMs = this.#transport.settings.timeoutMs } = options;
    const request = { sender, target, kind, atLeastRevision };
    if (sender?.length + target?.length > MAX_BATCHED_PARTIES_LENGTH) {
      return new Promise((resolve, reject) => void this.#sendChecks([{ request, resolve, reject }], timeoutMs));
    }
    if (this.#queues.size === 0) {
      // Under load, also collect the checks of this iteration's other I/O callbacks.
      if (this.#callsInFlight > 0) setImmediate(this.#flushQueues);
      else process.nextTick(this.#flushQueues);
    }
    return new Promise((resolve, reject) => {
      const queue = this.#queues.getOrInsertComputed(timeoutMs, () => []);
      queue.push({ request, resolve, reject });
    });
  }

  readonly #flushQueues = (): void => {
    const queues = this.#queues;
    this.#queues = new Map();
    for (const [timeoutMs, checks] of queues) {
      for (let start = 0; start < checks.length; start += MAX_BATCH_CHECKS) {
        void this.#sendChecks(checks.slice(start, start + MAX_BATCH_CHECKS), timeoutMs);
      }
    }
  };

  async #sendChecks(checks: PendingCheck[], timeoutMs: number): Promise<void> {
    const startedAt = Date.now();
    this.#callsInFlight++;
    try {
      const responses = await this.#callPolicy(checks, timeoutMs);
      if (responses.length !== checks.length) {
        throw new Error(`BatchCheckSend returned ${responses.length} responses, expected ${checks.length}`);
      }
      for (const [index, response] of responses.entries()) checks[index]?.resolve(toDecision(response));
    } catch (error) {
      const remainingMs = timeoutMs - (Date.now() - startedAt);
      if (checks.length === 1 || !(remainingMs > 0) || isTransientError(error) || isTokenError(error)) {
        for (const check of checks) check.reject(error);
      } else {
        // One invalid check fails a whole batch, so bisect until it fails alone.
        void this.#sendChecks(checks.slice(0, checks.length >> 1), remainingMs);
        void this.#sendChecks(checks.slice(checks.length >> 1), remainingMs);
      }
    } finally {
      this.#callsInFlight--;
    }
  }

  async #callPolicy(checks: PendingCheck[], timeoutMs: number): Promise<CheckSendResponse[]> {
    const { checkSend, batchCheckSend } = PolicyService.method;
    const requests = checks.map((check) => check.request);
    if (requests.length === 1 && requests[0]) {
      return [await this.#transport.callUnary(checkSend, requests[0], { timeoutMs })];
    }
    return (await this.#transport.callUnary(batchCheckSend, { requests }, { timeoutMs })).responses;
  }
}
