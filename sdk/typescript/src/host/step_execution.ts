// Executes one step: accepts the offer, starts the handler, streams its progress and reports its result.

import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { formatError, isTokenError } from "../errors.js";
import { ReportStatus, type Step } from "../generated/index.js";
import type { UsageTotal } from "../usage.js";
import type { Entry, HandlerResult, PostNotice } from "./messages.js";
import type { Report, ReportBatcher } from "./report_batcher.js";
import type { StepRouter } from "./step_router.js";
import { truncateMiddle } from "./text.js";
import { TranscriptBuffer } from "./transcript_buffer.js";

/** The delay from a change to its report, during which further changes join the report. */
const PROGRESS_DELAY_MS = 200;
/** How long a withdrawn step's handler keeps its slot. A handler that never returns must not disable the host. */
const WITHDRAWAL_GRACE_MS = 30_000;
const MAX_REASON_LENGTH = 900;

export interface StepContext {
  readonly reports: ReportBatcher;
  readonly router: StepRouter;
  readonly postNotice: PostNotice;
}

export class StepExecution {
  readonly step: Step;
  readonly #context: StepContext;
  readonly #transcript = new TranscriptBuffer();
  /** Resolves with undefined if the handler is abandoned. */
  readonly #handlerResult = Promise.withResolvers<HandlerResult | undefined>();
  #isHandlerRunning = false;
  #isWithdrawn = false;
  #usage: UsageTotal | undefined;
  #sentUsage: UsageTotal | undefined;
  #progressTimer: NodeJS.Timeout | undefined;
  #progressCall: Promise<void> | undefined;
  #graceTimer: NodeJS.Timeout | undefined;

  constructor(step: Step, context: StepContext) {
    this.step = step;
    this.#context = context;
  }

  /** Calls `onResult` when the handler has returned, before its result is reported. Never rejects. */
  async execute(onResult: (result: HandlerResult) => void): Promise<void> {
    try {
      const handlerIndex = await this.#acceptStep();
      if (handlerIndex === undefined || this.#isWithdrawn) return;
      this.#isHandlerRunning = true;
      this.#context.postNotice({ type: "start", step: this.step, handlerIndex });
      const result = await this.#handlerResult.promise;
      this.#isHandlerRunning = false;
      clearTimeout(this.#progressTimer);
      clearTimeout(this.#graceTimer);
      if (result && !this.#isWithdrawn) onResult(result);

      await this.#progressCall;
      // The usage is left for the result. If it exhausted a budget here, Copse would discard the finished work.
      while (!this.#transcript.isEmpty) await this.#sendProgress(undefined);
      if (result && !this.#isWithdrawn) await this.#sendResult(result);
      if (this.#isWithdrawn && this.#usage !== this.#sentUsage) await this.#sendProgress(this.#usage);
    } catch (error) {
      this.#logWarning(`cannot be reported: ${formatError(error)}`);
    }
  }

  /** Records that the step is no longer assigned to this host, and aborts its handler. */
  withdraw(reason: string): void {
    if (this.#isWithdrawn) return;
    this.#isWithdrawn = true;
    if (!this.#isHandlerRunning) return;
    this.#context.postNotice({ type: "withdraw", token: this.step.token, reason });
    this.#graceTimer = setTimeout(() => {
      this.#logWarning(`was withdrawn ${WITHDRAWAL_GRACE_MS} ms ago, but its handler has not returned`);
      this.#handlerResult.resolve(undefined);
    }, WITHDRAWAL_GRACE_MS);
  }

  addEntry(entry: Entry): void {
    this.#transcript.addEntry(entry);
    this.#scheduleProgress(PROGRESS_DELAY_MS);
  }

  setUsage(usage: UsageTotal): void {
    this.#usage = usage;
    this.#scheduleProgress(PROGRESS_DELAY_MS);
  }

  setResult(result: HandlerResult): void {
    this.#handlerResult.resolve(result);
  }

  /** Reports progress, whose outcome also reveals a withdrawal that was in a lost poll response. */
  sendHeartbeat(): void {
    if (!this.#isWithdrawn) this.#scheduleProgress(0);
  }

  /** Returns the index of the step's handler, or undefined if the step was declined. */
  async #acceptStep(): Promise<number | undefined> {
    const { nodeId, workflowId } = this.step;
    let reason = `the host has no handler for node ${nodeId} of workflow ${workflowId}`;
    const handlerIndex = await this.#context.router.findHandler(this.step).catch((error: unknown) => {
      reason = truncateMiddle(`the host cannot select a handler: ${formatError(error)}`, MAX_REASON_LENGTH);
      return undefined;
    });
    if (handlerIndex === undefined) this.#logWarning(`is declined: ${reason}`);
    await this.#sendReport(
      handlerIndex === undefined ? { case: "refused", value: { reason } } : { case: "accepted", value: {} },
    );
    return handlerIndex;
  }

  #scheduleProgress(delayMs: number): void {
    if (!this.#isHandlerRunning || this.#progressTimer || this.#progressCall) return;
    this.#progressTimer = setTimeout(async () => {
      this.#progressTimer = undefined;
      this.#progressCall = this.#sendProgress(this.#usage);
      await this.#progressCall;
      this.#progressCall = undefined;
      if (!this.#transcript.isEmpty || this.#usage !== this.#sentUsage) this.#scheduleProgress(PROGRESS_DELAY_MS);
    }, delayMs);
  }

  /** Sends `usage` and the oldest unsent entries. Never rejects, because lost progress must not lose the result. */
  async #sendProgress(usage: UsageTotal | undefined): Promise<void> {
    const { size = 0, ...entries } = this.#transcript.takeChunk() ?? {};
    this.#sentUsage = usage ?? this.#sentUsage;
    await this.#sendReport({ case: "progress", value: { ...entries, usage } }, size).catch((error: unknown) =>
      this.#logWarning(`cannot report progress: ${formatError(error)}`),
    );
  }

  async #sendResult(result: HandlerResult): Promise<void> {
    const usage = this.#usage;
    try {
      if (result.kind === "retryLater") {
        const reason = truncateMiddle(result.reason, MAX_REASON_LENGTH);
        await this.#sendReport({ case: "retryLater", value: { reason, delay: durationFromMs(result.delayMs), usage } });
      } else {
        const { text = "", outputs = {}, failed } = result;
        const textLength = Object.values(outputs).reduce((length, output) => length + output.length, text.length);
        await this.#sendReport({ case: "reply", value: { text, outputs, failed, usage } }, textLength);
      }
    } catch (error) {
      if (isTokenError(error)) throw error;
      // Without a valid reply, the step would block its run until it timed out.
      const text = `Copse rejected the handler's result: ${error instanceof Error ? error.message : error}`;
      this.#logWarning(`fails. ${text}`);
      await this.#sendReport({ case: "reply", value: { text, failed: true, usage } });
    }
  }

  /** Throws if the report is invalid, and withdraws the step if it is no longer assigned to this host. */
  async #sendReport(report: Report["report"], textLength = 0): Promise<void> {
    const { status, message } = await this.#context.reports.sendReport({ token: this.step.token, report }, textLength);
    if (status === ReportStatus.INVALID) throw new Error(message);
    if (status === ReportStatus.RECORDED || status === ReportStatus.REPEATED) return;
    if (!this.#isWithdrawn) this.#logWarning(`is no longer assigned to this host: ${message}`);
    this.withdraw(message);
  }

  #logWarning(predicate: string): void {
    const message = `node ${this.step.nodeId} of run ${this.step.runId} ${predicate}`;
    this.#context.postNotice({ type: "log", level: "warn", message });
  }
}
