// The messages between the thread that runs the handlers and the worker thread that runs the host protocol.

import type { MessagePort } from "node:worker_threads";
import type { MessageInitShape } from "@bufbuild/protobuf";
import type { ErrorFields } from "../errors.js";
import type { Release, Step, TranscriptEntrySchema } from "../generated/index.js";
import type { Settings } from "../settings.js";
import type { UsageTotal } from "../usage.js";

/** Selects the steps of a handler. A field that is omitted matches every step. */
export interface StepSelector {
  /** A workflow's id or name. */
  readonly workflow?: string;
  /** A node's id. */
  readonly node?: string;
}

export interface WorkerConfig {
  readonly port: MessagePort;
  readonly settings: Settings;
  readonly hostId: string;
  readonly concurrency: number;
  readonly heartbeatTimeoutMs: number;
  readonly labels: string[];
  readonly agents: string[];
  /** By handler index. */
  readonly selectors: StepSelector[];
  readonly hasReleaseHandler: boolean;
}

export type Entry = MessageInitShape<typeof TranscriptEntrySchema> & { text: string };

export type HandlerResult =
  | { kind: "reply"; text?: string; outputs?: Record<string, string>; failed?: boolean }
  | { kind: "retryLater"; reason: string; delayMs: number };

/** To the worker thread. A `token` identifies a step. */
export type Command =
  | { type: "entry"; token: string; entry: Entry }
  | { type: "usage"; token: string; usage: UsageTotal }
  | { type: "result"; token: string; result: HandlerResult }
  | { type: "released"; runId: string }
  | { type: "stop"; force: boolean };

/** From the worker thread. */
export type Notice =
  | { type: "start"; step: Step; handlerIndex: number }
  | { type: "withdraw"; token: string; reason: string }
  | { type: "release"; release: Release }
  | { type: "log"; level: "info" | "warn"; message: string }
  | { type: "stopped"; error?: ErrorFields | string | undefined };

export type PostNotice = (notice: Notice) => void;
