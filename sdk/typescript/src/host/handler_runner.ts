// Starts the worker thread, and runs the handlers that it requests on the thread that created the host.

import { inspect } from "node:util";
import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import { CopseError } from "../errors.js";
import type { Release, Step as StepMessage } from "../generated/index.js";
import { Replicas } from "../replicas.js";
import { overrideSettings, type Settings } from "../settings.js";
import { Transport } from "../transport.js";
import type { Logger, ReleaseHandler, StepHandler } from "./host.js";
import type { Command, HandlerResult, Notice, WorkerConfig } from "./messages.js";
import { convertReturnValue, convertThrownValue, RetryLater } from "./result.js";
import { createStep } from "./step.js";

export class HandlerRunner {
  readonly #settings: Settings;
  readonly #stepHandlers: readonly StepHandler[];
  readonly #releaseHandler: ReleaseHandler | undefined;
  readonly #logger: Logger;
  readonly #port: MessagePort;
  /** The connections of every `step.client`. */
  readonly #replicas: Replicas;
  /** The controller of each unfinished handler, by step token. */
  readonly #controllers = new Map<string, AbortController>();
  readonly #stopped = Promise.withResolvers<void>();
  /** Settles when the worker thread has exited. */
  readonly completion: Promise<void>;

  constructor(
    config: Omit<WorkerConfig, "port" | "hasReleaseHandler">,
    stepHandlers: readonly StepHandler[],
    releaseHandler: ReleaseHandler | undefined,
    logger: Logger,
  ) {
    this.#settings = config.settings;
    this.#stepHandlers = stepHandlers;
    this.#releaseHandler = releaseHandler;
    this.#logger = logger;
    this.#replicas = new Replicas(config.settings.address, config.settings.tlsCa);
    const { port1, port2 } = new MessageChannel();
    this.#port = port1.on("message", (notice: Notice) => this.#handleNotice(notice));
    const workerData: WorkerConfig = { ...config, port: port2, hasReleaseHandler: releaseHandler !== undefined };
    // The program's own flags, such as `--input-type` and `--import`, do not apply to the worker.
    const worker = new Worker(new URL("./worker.js", import.meta.url), {
      name: "copse-host",
      execArgv: [],
      workerData,
      transferList: [port2],
    });
    worker.on("error", this.#stopped.reject);
    worker.on("exit", (exitCode) =>
      this.#stopped.reject(new Error(`the host's worker thread exited with ${exitCode}`)),
    );
    this.completion = this.#stopped.promise.finally(async () => {
      for (const token of this.#controllers.keys()) this.#abortHandler(token, "the host stopped");
      this.#port.close();
      this.#replicas.close();
      await worker.terminate();
    });
  }

  requestStop(force: boolean): void {
    this.#postCommand({ type: "stop", force });
  }

  readonly #postCommand = (command: Command): void => this.#port.postMessage(command);

  #handleNotice(notice: Notice): void {
    switch (notice.type) {
      case "start": {
        const controller = new AbortController();
        this.#controllers.set(notice.step.token, controller);
        // A separate callback for each handler lets its result be posted before the next handler can block.
        setImmediate(() => void this.#runStep(notice.step, notice.handlerIndex, controller));
        break;
      }
      case "withdraw":
        this.#abortHandler(notice.token, notice.reason);
        break;
      case "release":
        setImmediate(() => void this.#runRelease(notice.release));
        break;
      case "log":
        this.#logger[notice.level](notice.message);
        break;
      case "stopped": {
        const { error } = notice;
        if (error === undefined) this.#stopped.resolve();
        else this.#stopped.reject(typeof error === "string" ? new Error(error) : new CopseError(error));
      }
    }
  }

  #abortHandler(token: string, reason: string): void {
    this.#controllers.get(token)?.abort(new DOMException(`the step was withdrawn: ${reason}`, "AbortError"));
  }

  async #runStep(message: StepMessage, handlerIndex: number, controller: AbortController): Promise<void> {
    // The step may have been withdrawn while another handler blocked this thread.
    for (let queued = receiveMessageOnPort(this.#port); queued; queued = receiveMessageOnPort(this.#port)) {
      this.#handleNotice(queued.message);
    }
    const { token, credential, traceparent, nodeId, runId } = message;
    const createTransport = () =>
      new Transport(this.#replicas, overrideSettings(this.#settings, { token: credential, traceparent }));
    let result: HandlerResult;
    try {
      controller.signal.throwIfAborted();
      const handler = this.#stepHandlers[handlerIndex];
      result = convertReturnValue(await handler?.(createStep(message, controller, createTransport, this.#postCommand)));
    } catch (error) {
      result = convertThrownValue(error);
      if (!controller.signal.aborted && !(error instanceof RetryLater)) {
        this.#logger.warn(`the handler for node ${nodeId} of run ${runId} threw ${formatStack(error)}`);
      }
    }
    this.#controllers.delete(token);
    this.#postCommand({ type: "result", token, result });
  }

  async #runRelease(release: Release): Promise<void> {
    try {
      await this.#releaseHandler?.(release);
    } catch (error) {
      this.#logger.warn(`the release handler for run ${release.runId} threw ${formatStack(error)}`);
    }
    this.#postCommand({ type: "released", runId: release.runId });
  }
}

/** Omits an error's other properties, in which HTTP clients keep request headers with API keys. */
function formatStack(error: unknown): string {
  return (error instanceof Error && error.stack) || inspect(error, { depth: 0 });
}
