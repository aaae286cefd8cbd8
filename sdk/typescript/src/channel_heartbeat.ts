import { randomUUID } from "node:crypto";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { getBackoffMs, sleep } from "./backoff.js";
import { isTransientError } from "./errors.js";
import { ChannelService } from "./generated/index.js";
import type { Transport } from "./transport.js";
import { addUsage, type UsageCounts, type UsageTotal } from "./usage.js";

/** Sends a channel agent's heartbeat once every `status_cadence`, until it is stopped. */
export class ChannelHeartbeat implements AsyncDisposable {
  readonly #transport: Transport;
  readonly #channelId: string;
  readonly #workController = new AbortController();
  readonly #stopController = new AbortController();
  #loop: Promise<void> | undefined;
  #unsentUsage: UsageTotal | undefined;
  /** A heartbeat without a response. It is repeated unchanged, so that its usage counts exactly once. */
  #unconfirmed: { usage: UsageTotal | undefined; idempotencyKey: string } | undefined;
  #hasOwnedConcept = false;

  private constructor(transport: Transport, channelId: string) {
    this.#transport = transport;
    this.#channelId = channelId;
  }

  /** Use `Client.keepHeartbeat`. Rejects if the first heartbeat does. */
  static async start(transport: Transport, channelId: string): Promise<ChannelHeartbeat> {
    const { channel } = await transport.callUnary(ChannelService.method.getChannel, { channel: channelId });
    const cadence = channel?.spec?.statusCadence;
    if (!cadence) throw new Error(`channel ${channelId} has no status_cadence`);
    const heartbeat = new ChannelHeartbeat(transport, channelId);
    await heartbeat.#sendHeartbeat();
    heartbeat.#loop = heartbeat.#runLoop(durationMs(cadence));
    return heartbeat;
  }

  /**
   * Aborts when the agent must stop working: Copse rejected a heartbeat, as with `FENCED` or `CHANNEL_CLOSED`, or the
   * agent no longer owns an open concept. The reason is the error.
   */
  get signal(): AbortSignal {
    return this.#workController.signal;
  }

  /** Adds `usage` to what the next heartbeat reports. */
  reportUsage(usage: UsageCounts): void {
    this.#stopController.signal.throwIfAborted();
    this.#unsentUsage = addUsage(this.#unsentUsage, usage);
  }

  /** Stops the heartbeats, and reports the remaining usage. Rejects if Copse does not record that usage. */
  async stop(): Promise<void> {
    this.#stopController.abort(new Error("the heartbeat is stopped"));
    await this.#loop;
    while (this.#unconfirmed?.usage ?? this.#unsentUsage) await this.#sendHeartbeat();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  async #runLoop(intervalMs: number): Promise<void> {
    const { signal } = this.#stopController;
    let failureCount = 0;
    while (!signal.aborted && !this.signal.aborted) {
      try {
        await sleep(failureCount === 0 ? intervalMs : getBackoffMs(failureCount), signal);
        await this.#sendHeartbeat(signal, Math.min(intervalMs, this.#transport.settings.timeoutMs));
        failureCount = 0;
      } catch (error) {
        if (isTransientError(error)) failureCount++;
        else if (!signal.aborted) this.#workController.abort(error);
      }
    }
  }

  async #sendHeartbeat(signal?: AbortSignal, timeoutMs?: number): Promise<void> {
    if (!this.#unconfirmed) {
      this.#unconfirmed = { usage: this.#unsentUsage, idempotencyKey: randomUUID() };
      this.#unsentUsage = undefined;
    }
    const { usage, idempotencyKey } = this.#unconfirmed;
    const { openConcepts } = await this.#transport.callUnary(
      ChannelService.method.heartbeat,
      { channel: this.#channelId, usage },
      { idempotencyKey, signal, timeoutMs },
    );
    this.#unconfirmed = undefined;
    if (openConcepts > 0) this.#hasOwnedConcept = true;
    else if (this.#hasOwnedConcept) this.#workController.abort(new Error("the agent no longer owns an open concept"));
  }
}
