import { randomBytes } from "node:crypto";
import { inspect } from "node:util";
import { Client } from "../client.js";
import type { Release } from "../generated/index.js";
import { parseAddress } from "../replicas.js";
import { type ClientOptions, checkTimeout, readSecondsVariable, resolveSettings } from "../settings.js";
import { HandlerRunner } from "./handler_runner.js";
import type { StepSelector, WorkerConfig } from "./messages.js";
import type { StepResult } from "./result.js";
import type { Step } from "./step.js";

const DEFAULT_CONCURRENCY = 4;
const DEFAULT_HEARTBEAT_TIMEOUT_SECONDS = 60;
const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;

/** Carries out one step. If it throws anything but `RetryLater`, the step fails with the error's message. */
export type StepHandler = (step: Step) => StepResult | Promise<StepResult>;
export type ReleaseHandler = (release: Release) => unknown;

export interface Logger {
  info(message: string): void;
  warn(message: string): void;
}

export interface HostOptions extends Omit<ClientOptions, "caller" | "traceparent"> {
  /** The maximum number of steps at once. Default 4. */
  concurrency?: number | undefined;
  /** The host takes a step only if these include the node's `runs_on`. */
  labels?: readonly string[] | undefined;
  /** The host takes the step of a node with an `agent` only if that is listed. */
  agents?: readonly string[] | undefined;
  /** The silence after which Copse fails this host's steps. Default: `COPSE_HEARTBEAT_TIMEOUT` seconds, or else 60. */
  heartbeatTimeoutMs?: number | undefined;
  /** The start of the host's id. Default `typescript`. */
  name?: string | undefined;
  /** Default: writes to standard error. */
  logger?: Logger | undefined;
}

const writeLog = (message: string) => console.error(`copse host: ${message}`);

/**
 * Takes steps from Copse and passes them to handlers. The protocol runs in a worker thread, so a handler that blocks the
 * event loop delays only the other handlers.
 */
export class Host implements AsyncDisposable {
  readonly #config: Omit<WorkerConfig, "port" | "hasReleaseHandler">;
  readonly #logger: Logger;
  readonly #stepHandlers: StepHandler[] = [];
  #releaseHandler: ReleaseHandler | undefined;
  #client: Client | undefined;
  #runner: HandlerRunner | undefined;

  /** @param address As for `Client`. */
  constructor(address?: string, options: HostOptions = {}) {
    const { concurrency = DEFAULT_CONCURRENCY, name = "typescript" } = options;
    if (!Number.isSafeInteger(concurrency) || concurrency < 1) {
      throw new RangeError(`concurrency is ${inspect(concurrency)}, expected a positive integer`);
    }
    const settings = resolveSettings(address, { ...options, caller: "" });
    parseAddress(settings.address);
    this.#config = {
      settings,
      // The random suffix prevents inheriting the steps of an earlier process.
      hostId: `${name}-${randomBytes(6).toString("hex")}`,
      concurrency,
      heartbeatTimeoutMs: checkTimeout(
        "heartbeatTimeoutMs",
        options.heartbeatTimeoutMs ?? readSecondsVariable("COPSE_HEARTBEAT_TIMEOUT", DEFAULT_HEARTBEAT_TIMEOUT_SECONDS),
      ),
      labels: copyStrings("labels", options.labels),
      agents: copyStrings("agents", options.agents),
      selectors: [],
    };
    this.#logger = options.logger ?? { info: writeLog, warn: writeLog };
  }

  /** The `host_id` that Copse shows for this host's attempts. */
  get id(): string {
    return this.#config.hostId;
  }

  /** A client with the host's own token, which is closed when the host stops. Give a bot `step.client` instead. */
  get client(): Client {
    const { settings } = this.#config;
    this.#client ??= new Client(settings.address, settings);
    return this.#client;
  }

  /** Registers the handler for every step that has no more specific one. */
  step(handler: StepHandler): this;
  /** Registers the handler for one workflow, one node, or one node of one workflow. */
  step(selector: StepSelector, handler: StepHandler): this;
  step(...args: [StepHandler] | [StepSelector, StepHandler]): this {
    const [selector, handler]: [StepSelector, StepHandler] = args.length === 1 ? [{}, args[0]] : args;
    const { workflow, node } = selector;
    this.#checkRegistration(handler);
    // A misspelt or undefined field would otherwise select every step.
    const isValid = ([key, value]: [string, unknown]) =>
      ["workflow", "node"].includes(key) && typeof value === "string" && value !== "";
    if (!Object.entries(selector).every(isValid)) {
      throw new TypeError(`the selector is ${inspect(selector)}, expected { workflow?: string, node?: string }`);
    }
    if (this.#config.selectors.some((other) => other.workflow === workflow && other.node === node)) {
      throw new Error(`the selector ${inspect(selector)} already has a handler`);
    }
    this.#config.selectors.push({ ...selector });
    this.#stepHandlers.push(handler);
    return this;
  }

  /** Registers the handler that discards the state of a finished run's bots. It runs after the run's step handlers. */
  onRelease(handler: ReleaseHandler): this {
    this.#checkRegistration(handler);
    if (this.#releaseHandler) throw new Error("the host already has a release handler");
    this.#releaseHandler = handler;
    return this;
  }

  /** Like `serve`, and also stops on SIGTERM or SIGINT. A second signal forces the stop. */
  async run(): Promise<void> {
    let signalCount = 0;
    const handleSignal = () => void this.stop({ force: ++signalCount > 1 });
    for (const signal of STOP_SIGNALS) process.on(signal, handleSignal);
    try {
      await this.serve();
    } finally {
      for (const signal of STOP_SIGNALS) process.off(signal, handleSignal);
    }
  }

  /**
   * Runs steps until `stop`, through any outage. If Copse rejects the host, as for an invalid token, it finishes its
   * steps and rejects with the `CopseError`. A host serves only once.
   */
  async serve(): Promise<void> {
    if (this.#runner) throw new Error("the host was already started");
    if (this.#stepHandlers.length === 0) throw new Error("the host has no handler; call host.step(handler) first");
    this.#runner = new HandlerRunner(this.#config, this.#stepHandlers, this.#releaseHandler, this.#logger);
    await this.#runner.completion.finally(() => this.#client?.close());
  }

  /**
   * Takes no more steps, and resolves when the running ones are reported, so a handler must not await it. With `force`,
   * aborts them instead, and they fail as `HOST_LOST`.
   */
  async stop({ force = false }: { force?: boolean } = {}): Promise<void> {
    this.#runner?.requestStop(force);
    // `serve` reports the error.
    await this.#runner?.completion.catch(() => {});
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  #checkRegistration(handler: unknown): void {
    if (this.#runner) throw new Error("handlers must be registered before the host starts");
    if (typeof handler !== "function") throw new TypeError(`the handler is ${inspect(handler)}, expected a function`);
  }
}

function copyStrings(name: string, values: readonly string[] = []): string[] {
  if (Array.isArray(values) && values.every((value) => typeof value === "string")) return [...values];
  throw new TypeError(`${name} is ${inspect(values)}, expected an array of strings`);
}
