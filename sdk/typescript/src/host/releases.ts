// Runs the release handler once for each finished run, and confirms the release.

import { formatError } from "../errors.js";
import type { Release } from "../generated/index.js";
import type { PostNotice } from "./messages.js";
import type { ReportBatcher } from "./report_batcher.js";

/** How long a confirmed release is ignored, since a poll response that is still in flight can repeat it. */
const CONFIRMED_RETENTION_MS = 30_000;

export class Releases {
  readonly #reports: ReportBatcher;
  readonly #postNotice: PostNotice;
  readonly #hasHandler: boolean;
  /** For each unconfirmed run id, resolves when the release handler has returned. */
  readonly #pending = new Map<string, PromiseWithResolvers<void>>();
  /** The time of each recent confirmation by run id, oldest first. */
  readonly #confirmedAt = new Map<string, number>();

  constructor(reports: ReportBatcher, postNotice: PostNotice, hasHandler: boolean) {
    this.#reports = reports;
    this.#postNotice = postNotice;
    this.#hasHandler = hasHandler;
  }

  get isIdle(): boolean {
    return this.#pending.size === 0;
  }

  isKnown(runId: string): boolean {
    return this.#pending.has(runId) || this.#confirmedAt.has(runId);
  }

  /** Starts the handler after `stepCompletions`, which are those of the run's steps. Never rejects. */
  async releaseRun(release: Release, stepCompletions: Promise<void>[]): Promise<void> {
    const { runId } = release;
    const handlerCompletion = Promise.withResolvers<void>();
    this.#pending.set(runId, handlerCompletion);
    await Promise.all(stepCompletions);
    if (this.#hasHandler) {
      this.#postNotice({ type: "release", release });
      await handlerCompletion.promise;
    }
    await this.#reports.confirmRelease(runId).catch((error: unknown) => {
      const message = `cannot confirm the release of run ${runId}: ${formatError(error)}`;
      this.#postNotice({ type: "log", level: "warn", message });
    });
    this.#pending.delete(runId);
    this.#confirmedAt.set(runId, performance.now());
  }

  recordHandlerCompletion(runId: string): void {
    this.#pending.get(runId)?.resolve();
  }

  evictConfirmed(): void {
    for (const [runId, confirmedAt] of this.#confirmedAt) {
      if (confirmedAt > performance.now() - CONFIRMED_RETENTION_MS) break;
      this.#confirmedAt.delete(runId);
    }
  }
}
