// Combines the reports of concurrent steps, and confirmations of releases, into few `Report` calls.

import type { MessageInitShape } from "@bufbuild/protobuf";
import { isTokenError } from "../errors.js";
import { HostService, type ReportOutcome, type StepReportSchema } from "../generated/index.js";
import type { HostClient } from "./host_client.js";

const MAX_BATCH_ITEMS = 512;
/** The total text length at which a batch takes no more reports. */
const TARGET_BATCH_LENGTH = 1 << 20;
/** More than one, so that a lost response does not delay other steps' reports. */
const MAX_CALLS_IN_FLIGHT = 8;

export type Report = MessageInitShape<typeof StepReportSchema>;

interface PendingItem {
  readonly content: { report: Report } | { releasedRunId: string };
  readonly textLength: number;
  readonly resolve: (outcome: ReportOutcome | undefined) => void;
  readonly reject: (error: unknown) => void;
}

export class ReportBatcher {
  readonly #client: HostClient;
  readonly #hostId: string;
  readonly #queue: PendingItem[] = [];
  #callsInFlight = 0;
  #isFlushScheduled = false;

  constructor(client: HostClient, hostId: string) {
    this.#client = client;
    this.#hostId = hostId;
  }

  /** Batches are not ordered, so a step must await each report before its next. `textLength` estimates the size. */
  async sendReport(report: Report, textLength = 0): Promise<ReportOutcome> {
    const outcome = await this.#enqueueItem({ report }, textLength);
    if (!outcome) throw new Error("the Report response has too few outcomes");
    return outcome;
  }

  async confirmRelease(releasedRunId: string): Promise<void> {
    await this.#enqueueItem({ releasedRunId }, 0);
  }

  #enqueueItem(content: PendingItem["content"], textLength: number): Promise<ReportOutcome | undefined> {
    return new Promise((resolve, reject) => {
      this.#queue.push({ content, textLength, resolve, reject });
      this.#scheduleFlush();
    });
  }

  #scheduleFlush(): void {
    if (this.#isFlushScheduled || this.#queue.length === 0) return;
    this.#isFlushScheduled = true;
    setImmediate(() => {
      this.#isFlushScheduled = false;
      while (this.#queue.length > 0 && this.#callsInFlight < MAX_CALLS_IN_FLIGHT)
        void this.#sendBatch(this.#takeBatch());
    });
  }

  #takeBatch(): PendingItem[] {
    let totalLength = 0;
    const endIndex = this.#queue.findIndex((item, index) => {
      totalLength += item.textLength;
      return index >= MAX_BATCH_ITEMS || (index > 0 && totalLength > TARGET_BATCH_LENGTH);
    });
    return this.#queue.splice(0, endIndex < 0 ? this.#queue.length : endIndex);
  }

  async #sendBatch(items: PendingItem[]): Promise<void> {
    const request = { hostId: this.#hostId, reports: [] as Report[], releasedRunIds: [] as string[] };
    for (const { content } of items) {
      if ("report" in content) request.reports.push(content.report);
      else request.releasedRunIds.push(content.releasedRunId);
    }
    this.#callsInFlight++;
    try {
      const outcomes = (await this.#client.callWithRetries(HostService.method.report, () => request)).outcomes.values();
      for (const item of items) item.resolve("report" in item.content ? outcomes.next().value : undefined);
    } catch (error) {
      if (items.length === 1 || isTokenError(error)) {
        for (const item of items) item.reject(error);
      } else {
        // One invalid report can fail a whole call, so bisect until it fails alone.
        void this.#sendBatch(items.slice(0, items.length >> 1));
        void this.#sendBatch(items.slice(items.length >> 1));
      }
    } finally {
      this.#callsInFlight--;
      this.#scheduleFlush();
    }
  }
}
