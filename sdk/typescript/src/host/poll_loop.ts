// The host's main loop: polls for steps while it has capacity, and for withdrawals and releases always.

import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { formatError } from "../errors.js";
import { HostService, type PollResponse, type Step } from "../generated/index.js";
import type { RequestOf } from "../transport.js";
import { HostClient } from "./host_client.js";
import type { Command, PostNotice, WorkerConfig } from "./messages.js";
import { Releases } from "./releases.js";
import { ReportBatcher } from "./report_batcher.js";
import { type StepContext, StepExecution } from "./step_execution.js";
import { StepRouter } from "./step_router.js";

const MAX_POLL_WAIT_MS = 20_000;
const MAX_STEPS_PER_POLL = 256;
const MAX_HEARTBEAT_INTERVAL_MS = 15_000;
/** The `agent` of a node that names none. */
const DEFAULT_AGENT = "";

type PollFilter = RequestOf<typeof HostService.method.poll>;

interface ActiveStep {
  readonly execution: StepExecution;
  /** Resolves when the step's last report has its outcome. */
  readonly completion: Promise<void>;
}

export class PollLoop {
  readonly #config: WorkerConfig;
  readonly #postNotice: PostNotice;
  readonly #client: HostClient;
  readonly #stepContext: StepContext;
  readonly #releases: Releases;
  /** By token. */
  readonly #steps = new Map<string, ActiveStep>();
  /** By run id. */
  readonly #stepsByRun = new Map<string, Set<ActiveStep>>();
  /** The steps that count toward `concurrency`. A step whose reply is being reported does not. */
  readonly #slotHolders = new Set<StepExecution>();
  /** The end of each agent's `RetryLater` delay, on the `performance.now()` clock. */
  readonly #pausedUntil = new Map<string, number>();
  /**
   * The polls in flight. Cancelling a poll can lose its response, so a poll for notices continues when a slot frees, and a
   * poll for steps is cancelled only when its filter becomes wrong.
   */
  readonly #polls: { steps?: AbortController | undefined; notices?: AbortController | undefined } = {};
  readonly #drained = Promise.withResolvers<void>();
  #state: "running" | "draining" | "stopped" = "running";
  /** The errors with which Copse rejected polls. The first starts the drain, and the second ends polling. */
  readonly #pollErrors: unknown[] = [];
  #unknownWorkflows: string[] = [];
  #isUpdateScheduled = false;

  constructor(config: WorkerConfig, postNotice: PostNotice) {
    this.#config = config;
    this.#postNotice = postNotice;
    this.#client = new HostClient(config, postNotice);
    const reports = new ReportBatcher(this.#client, config.hostId);
    this.#stepContext = { reports, router: new StepRouter(this.#client, config.selectors), postNotice };
    this.#releases = new Releases(reports, postNotice, config.hasReleaseHandler);
  }

  /** Runs until the host has drained and left. Rejects if Copse rejected a poll. */
  async run(): Promise<void> {
    // A quarter of the timeout, so that two consecutive heartbeats can be lost.
    const heartbeatIntervalMs = Math.min(this.#config.heartbeatTimeoutMs / 4, MAX_HEARTBEAT_INTERVAL_MS);
    const heartbeatTimer = setInterval(() => {
      for (const { execution } of this.#steps.values()) execution.sendHeartbeat();
      this.#releases.evictConfirmed();
    }, heartbeatIntervalMs);
    this.#scheduleUpdate();
    await this.#drained.promise;
    clearInterval(heartbeatTimer);
    await this.#client.leave().catch((error: unknown) => {
      if (this.#pollErrors.length === 0) this.#log("warn", `the Leave call failed: ${formatError(error)}`);
    });
    if (this.#pollErrors.length > 0) throw this.#pollErrors[0];
  }

  handleCommand(command: Command): void {
    if (command.type === "stop") {
      if (command.force) this.#stopPolling("the host was stopped by force");
      else this.#startDrain();
    } else if (command.type === "released") {
      this.#releases.recordHandlerCompletion(command.runId);
    } else {
      const execution = this.#steps.get(command.token)?.execution;
      if (command.type === "entry") execution?.addEntry(command.entry);
      else if (command.type === "usage") execution?.setUsage(command.usage);
      else execution?.setResult(command.result);
    }
  }

  #startDrain(): void {
    if (this.#state !== "running") return;
    this.#state = "draining";
    if (this.#slotHolders.size > 0) this.#log("info", `draining; unfinished steps: ${this.#slotHolders.size}`);
    this.#restartStepPoll();
  }

  #stopPolling(reason: string): void {
    this.#state = "stopped";
    for (const poll of Object.values(this.#polls)) poll?.abort();
    for (const { execution } of this.#steps.values()) execution.withdraw(reason);
    this.#drained.resolve();
  }

  #restartStepPoll(): void {
    this.#polls.steps?.abort();
    this.#scheduleUpdate();
  }

  /** Defers `updatePolls`, so that one poll covers all the slots that free in this event loop iteration. */
  #scheduleUpdate(): void {
    if (this.#isUpdateScheduled) return;
    this.#isUpdateScheduled = true;
    setImmediate(() => {
      this.#isUpdateScheduled = false;
      this.#updatePolls();
    });
  }

  #updatePolls(): void {
    if (this.#state === "draining" && this.#steps.size === 0 && this.#releases.isIdle) {
      this.#stopPolling("the host has drained");
    }
    if (this.#state === "stopped" || this.#polls.steps || this.#pollErrors.length > 1) return;
    const stepFilter = this.#buildStepFilter();
    if (stepFilter) void this.#poll("steps", stepFilter);
    // With `noDefaultAgent`, the poll does not return for ready steps.
    else if (!this.#polls.notices) void this.#poll("notices", { noticesOnly: true, noDefaultAgent: true });
  }

  /** Returns undefined if the host can take no step now. */
  #buildStepFilter(): PollFilter | undefined {
    const { concurrency, labels } = this.#config;
    // The second term bounds the replies that wait to be reported.
    const freeSlots = Math.min(concurrency - this.#slotHolders.size, 2 * concurrency - this.#steps.size);
    const agents = this.#config.agents.filter((agent) => !this.#pausedUntil.has(agent));
    const noDefaultAgent = this.#pausedUntil.has(DEFAULT_AGENT);
    if (this.#state !== "running" || freeSlots <= 0 || (noDefaultAgent && agents.length === 0)) return undefined;
    const workflows = this.#stepContext.router.listPolledWorkflows();
    return { maxSteps: Math.min(freeSlots, MAX_STEPS_PER_POLL), workflows, labels, agents, noDefaultAgent };
  }

  async #poll(kind: "steps" | "notices", filter: PollFilter): Promise<void> {
    const controller = new AbortController();
    this.#polls[kind] = controller;
    const waitMs = Math.min(MAX_POLL_WAIT_MS, Math.ceil(this.#config.heartbeatTimeoutMs / 2));
    const buildRequest = (): PollFilter => ({
      ...filter,
      hostId: this.#config.hostId,
      confirm: true,
      wait: durationFromMs(waitMs),
      heartbeatTimeout: durationFromMs(Math.ceil(this.#client.getHeartbeatTimeoutMs())),
    });
    try {
      const { signal } = controller;
      const response = await this.#client.callWithRetries(HostService.method.poll, buildRequest, { waitMs, signal });
      if (kind === "steps") this.#logUnknownWorkflows(response.unknownWorkflows);
      if (this.#state !== "stopped") this.#handleResponse(response);
    } catch (error) {
      if (!controller.signal.aborted) {
        if (this.#steps.size > 0) this.#log("warn", `Copse rejected a poll: ${formatError(error)}`);
        this.#pollErrors.push(error);
        this.#startDrain();
      }
    }
    this.#polls[kind] = undefined;
    this.#scheduleUpdate();
  }

  #handleResponse({ withdrawn, releases, steps }: PollResponse): void {
    for (const { token, reason } of withdrawn) this.#steps.get(token)?.execution.withdraw(reason);
    for (const release of releases) {
      if (this.#releases.isKnown(release.runId)) continue;
      const runSteps = [...(this.#stepsByRun.get(release.runId) ?? [])];
      for (const { execution } of runSteps) execution.withdraw("the run has ended");
      const stepCompletions = runSteps.map(({ completion }) => completion);
      void this.#releases.releaseRun(release, stepCompletions).then(() => this.#scheduleUpdate());
    }
    for (const step of steps) this.#startStep(step);
  }

  #startStep(step: Step): void {
    const runSteps = this.#stepsByRun.getOrInsertComputed(step.runId, () => new Set());
    // A node has one attempt at a time, so an earlier one is withdrawn even if its notice was lost.
    for (const { execution } of runSteps) {
      if (execution.step.nodeId === step.nodeId) execution.withdraw("the node has a newer attempt");
    }
    const execution = new StepExecution(step, this.#stepContext);
    const completion = execution
      .execute((result) => {
        if (result.kind === "retryLater") this.#pauseAgent(step.bot?.agent ?? DEFAULT_AGENT, result.delayMs);
        this.#slotHolders.delete(execution);
        this.#scheduleUpdate();
      })
      .then(() => {
        this.#slotHolders.delete(execution);
        this.#steps.delete(step.token);
        runSteps.delete(activeStep);
        if (runSteps.size === 0) this.#stepsByRun.delete(step.runId);
        this.#scheduleUpdate();
      });
    const activeStep: ActiveStep = { execution, completion };
    this.#slotHolders.add(execution);
    this.#steps.set(step.token, activeStep);
    runSteps.add(activeStep);
  }

  #pauseAgent(agent: string, delayMs: number): void {
    const previousEnd = this.#pausedUntil.get(agent);
    const end = performance.now() + delayMs;
    if (previousEnd !== undefined && previousEnd >= end) return;
    this.#pausedUntil.set(agent, end);
    if (previousEnd === undefined) this.#restartStepPoll();
    setTimeout(() => {
      if (this.#pausedUntil.get(agent) !== end) return;
      this.#pausedUntil.delete(agent);
      this.#restartStepPoll();
    }, delayMs);
  }

  #logUnknownWorkflows(names: string[]): void {
    for (const name of names) {
      if (!this.#unknownWorkflows.includes(name)) this.#log("warn", `no workflow has the id or name "${name}"`);
    }
    this.#unknownWorkflows = names;
  }

  #log(level: "info" | "warn", message: string): void {
    this.#postNotice({ type: "log", level, message });
  }
}
