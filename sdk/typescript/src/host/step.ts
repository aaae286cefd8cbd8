// The object that a handler gets.

import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { timestampNow } from "@bufbuild/protobuf/wkt";
import { Client } from "../client.js";
import { formatError } from "../errors.js";
import {
  type BudgetSchema,
  type Run,
  type StepBot,
  StepBotSchema,
  type Step as StepMessage,
  type TaskSchema,
  TranscriptEntryKind,
} from "../generated/index.js";
import type { Transport } from "../transport.js";
import { addUsage, type UsageCounts, type UsageTotal } from "../usage.js";
import type { Command, Entry } from "./messages.js";
import { formatValue } from "./result.js";
import { truncateMiddle } from "./text.js";

/** Bounds the memory of an unsent entry. Copse keeps less. */
const MAX_ENTRY_LENGTH = 128 << 10;
const MAX_TOOL_FIELD_LENGTH = 1024;
const MAX_DERIVED_TITLE_LENGTH = 100;

/** One attempt at one node of a run. `traceparent` is the parent for the handler's own spans. */
export interface Step extends Readonly<Omit<StepMessage, "$typeName" | "$unknown" | "bot">> {
  readonly bot: StepBot;
  /** Aborts when the step is no longer assigned to this host. Its result is then discarded. */
  readonly signal: AbortSignal;
  /** Acts as the step's bot, with the step's `credential` and `traceparent`. It needs no `close`. */
  readonly client: Client;
  readonly transcript: Transcript;
  /** Appends a log line to the transcript. */
  log(text: string): void;
  /** Adds `usage`, such as that of one model call, to the attempt's total. Budgets count it while the step runs. */
  reportUsage(usage: UsageCounts): void;
  /**
   * Starts a child run in which the tree bot `bot` carries out `task`, and returns the run without waiting for it. The
   * results arrive in the text of this bot's next turn.
   */
  delegate(
    bot: string,
    task: string | MessageInitShape<typeof TaskSchema>,
    options?: { budget?: MessageInitShape<typeof BudgetSchema> },
  ): Promise<Run>;
}

/** Appends to the attempt's transcript. No method waits. A value that is not a string becomes its JSON text. */
export class Transcript {
  readonly #postEntry: (entry: Entry) => void;

  /** @internal */
  constructor(postEntry: (entry: Entry) => void) {
    this.#postEntry = postEntry;
  }

  /** Adds text from the model. */
  addMessage(text: string): void {
    this.#addEntry(TranscriptEntryKind.MESSAGE, text);
  }

  /** Adds the model's reasoning. */
  addThought(text: string): void {
    this.#addEntry(TranscriptEntryKind.THOUGHT, text);
  }

  addLog(text: string): void {
    this.#addEntry(TranscriptEntryKind.LOG, text);
  }

  /** Returns the call's id, for `addToolResult`. */
  addToolCall(tool: string, input: unknown, { id = crypto.randomUUID() }: { id?: string } = {}): string {
    this.#addEntry(TranscriptEntryKind.TOOL_CALL, input, id, tool);
    return id;
  }

  addToolResult(toolCallId: string, result: unknown, { failed = false }: { failed?: boolean } = {}): void {
    this.#addEntry(TranscriptEntryKind.TOOL_RESULT, result, toolCallId, "", failed);
  }

  #addEntry(kind: TranscriptEntryKind, value: unknown, toolCallId = "", tool = "", failed = false): void {
    this.#postEntry({
      kind,
      text: truncateMiddle(formatEntryText(value), MAX_ENTRY_LENGTH),
      at: timestampNow(),
      toolCallId: String(toolCallId).slice(0, MAX_TOOL_FIELD_LENGTH),
      tool: String(tool).slice(0, MAX_TOOL_FIELD_LENGTH),
      failed: Boolean(failed),
    });
  }
}

/** Never throws, because a transcript entry must not fail its step. */
function formatEntryText(value: unknown): string {
  try {
    return value instanceof Error ? formatError(value) : formatValue(value ?? "");
  } catch {
    return formatError(value);
  }
}

/** Uses the first line of `text` as the title. */
function createTask(text: string): MessageInitShape<typeof TaskSchema> {
  const title = truncateMiddle(text.trim().split("\n", 1)[0]?.trim() ?? "", MAX_DERIVED_TITLE_LENGTH);
  return { title, brief: title === text ? "" : text };
}

export function createStep(
  message: StepMessage,
  controller: AbortController,
  createTransport: () => Transport,
  postCommand: (command: Command) => void,
): Step {
  const { token } = message;
  let client: Client | undefined;
  let usage: UsageTotal | undefined;
  const getClient = () => (client ??= new Client(createTransport()));
  const transcript = new Transcript((entry) => postCommand({ type: "entry", token, entry }));
  const step: Step = {
    ...message,
    bot: message.bot ?? create(StepBotSchema),
    transcript,
    log: (text) => transcript.addLog(text),
    signal: controller.signal,
    get client() {
      return getClient();
    },
    reportUsage(counts) {
      usage = addUsage(usage, counts);
      postCommand({ type: "usage", token, usage });
    },
    async delegate(bot, task, { budget } = {}) {
      const request = { bot, task: typeof task === "string" ? createTask(task) : task, budget };
      const { run } = await getClient().workflow.delegateTask(request, { signal: controller.signal });
      if (!run) throw new Error("the DelegateTask response contains no run");
      return run;
    },
  };
  // Keeps the credential out of a log of the step.
  return Object.defineProperty(step, "credential", { enumerable: false });
}
