// Converts what a handler returns or throws to the result that the host reports.

import { formatError } from "../errors.js";
import { MAX_TIMEOUT_MS } from "../settings.js";
import type { HandlerResult } from "./messages.js";

const DEFAULT_DELAY_MS = 60_000;

/**
 * The reply's text, or its outputs by name. An output that is not a string becomes its JSON text, and one that is
 * `null` or `undefined` is omitted.
 */
// biome-ignore lint/suspicious/noConfusingVoidType: a handler may have no return statement.
export type StepResult = string | object | undefined | void;

/** Throw this from a handler to defer its step, as for a rate limit. That uses neither an attempt nor the step's time. */
export class RetryLater extends Error {
  override readonly name = "RetryLater";
  /** How long the step waits, and the host takes no step for the same agent. */
  readonly delayMs: number;

  /** `delayMs` defaults to one minute. */
  constructor(reason = "", { delayMs = DEFAULT_DELAY_MS, ...options }: ErrorOptions & { delayMs?: number } = {}) {
    super(reason, options);
    // A missing `Retry-After` header parses as NaN, and must not turn a deferral into a failure.
    this.delayMs = Number.isNaN(Number(delayMs)) ? DEFAULT_DELAY_MS : Math.min(Math.max(delayMs, 0), MAX_TIMEOUT_MS);
  }
}

export function convertReturnValue(value: unknown): HandlerResult {
  if (value === undefined || typeof value === "string") return { kind: "reply", text: value ?? "" };
  const prototype: unknown = value === null ? undefined : Object.getPrototypeOf(value);
  if (prototype !== Object.prototype && prototype !== null) {
    const typeName = value?.constructor?.name ?? "null";
    throw new TypeError(`the handler returned ${typeName}, expected a string or a plain object of outputs`);
  }
  const outputs = Object.entries(value as object)
    .filter(([, output]) => output !== undefined && output !== null)
    .map(([name, output]) => [name, formatValue(output)]);
  return { kind: "reply", outputs: Object.fromEntries(outputs) };
}

export function convertThrownValue(error: unknown): HandlerResult {
  if (error instanceof RetryLater) return { kind: "retryLater", reason: error.message, delayMs: error.delayMs };
  return { kind: "reply", text: formatError(error), failed: true };
}

/** Converts the types that `JSON.stringify` rejects, or writes as `{}`. */
function toJsonValue(value: unknown): unknown {
  if (typeof value === "bigint") return JSON.rawJSON(`${value}`);
  if (value instanceof Map) return Object.fromEntries(value);
  return value instanceof Set ? [...value] : value;
}

/** Returns a string unchanged, and any other value as JSON. */
export function formatValue(value: unknown): string {
  if (typeof value === "string") return value;
  const json = JSON.stringify(value, (_key, item) => toJsonValue(item));
  if (json === undefined) throw new TypeError(`a value of type ${typeof value} cannot be converted to JSON`);
  return json;
}
