// Resolves a client's options against the environment, and validates them.

import { resolve } from "node:path";

const DEFAULT_ADDRESS = "127.0.0.1:7070";
const DEFAULT_TIMEOUT_SECONDS = 15;
/** One day. A larger delay can overflow a Node.js timer. */
export const MAX_TIMEOUT_MS = 86_400_000;

/** The options that can differ between clients that share connections. */
export interface CallIdentity {
  /** The bearer token. Default: `COPSE_TOKEN`. */
  token?: string | undefined;
  /** A file that holds the token, and is reread for each call. It overrides `token`. Default: `COPSE_TOKEN_FILE`. */
  tokenFile?: string | undefined;
  /** Default: `COPSE_NAMESPACE`, or else the token's. */
  namespace?: string | undefined;
  /** The id of the bot or channel agent to act as. Default: `COPSE_CALLER`. */
  caller?: string | undefined;
  /** The W3C trace context that is the parent of each call's span. */
  traceparent?: string | undefined;
  /** The deadline of a call, including its retries. Default: `COPSE_TIMEOUT` seconds, or else 15 seconds. */
  timeoutMs?: number | undefined;
}

export interface ClientOptions extends CallIdentity {
  /** A file of PEM certificates to trust in addition to the platform's. Default: `COPSE_TLS_CA`. */
  tlsCa?: string | undefined;
}

/** Resolved options, in which an empty string means unset. They can be sent to a worker thread. */
export interface Settings {
  readonly address: string;
  readonly tlsCa: string;
  readonly token: string;
  readonly tokenFile: string;
  readonly namespace: string;
  readonly caller: string;
  readonly traceparent: string;
  readonly timeoutMs: number;
}

export function resolveSettings(address: string | undefined, options: ClientOptions): Settings {
  const { env } = process;
  if (address !== undefined && typeof address !== "string") {
    throw new TypeError("address must be a string or undefined; options are the second argument");
  }
  const defaults: Settings = {
    address: address ?? (env.COPSE_ADDRESS || DEFAULT_ADDRESS),
    tlsCa: options.tlsCa ?? env.COPSE_TLS_CA ?? "",
    token: env.COPSE_TOKEN ?? "",
    tokenFile: env.COPSE_TOKEN_FILE ?? "",
    namespace: env.COPSE_NAMESPACE ?? "",
    caller: env.COPSE_CALLER ?? "",
    traceparent: "",
    timeoutMs: options.timeoutMs ?? readSecondsVariable("COPSE_TIMEOUT", DEFAULT_TIMEOUT_SECONDS),
  };
  return overrideSettings(defaults, options);
}

export function overrideSettings(settings: Settings, options: CallIdentity): Settings {
  // An inherited token file must not override an explicit token, which usually has fewer rights.
  const tokenFile = options.tokenFile ?? (options.token === undefined ? settings.tokenFile : "");
  return {
    ...settings,
    token: checkHeaderValue("token", (options.token ?? settings.token).trim()),
    tokenFile: tokenFile && resolve(tokenFile),
    namespace: checkHeaderValue("namespace", options.namespace ?? settings.namespace),
    caller: checkHeaderValue("caller", options.caller ?? settings.caller),
    traceparent: checkHeaderValue("traceparent", options.traceparent ?? settings.traceparent),
    timeoutMs: checkTimeout("timeoutMs", options.timeoutMs ?? settings.timeoutMs),
  };
}

/** Returns the environment variable `name`, which is in seconds, in milliseconds. */
export function readSecondsVariable(name: string, defaultSeconds: number): number {
  const seconds = Number(process.env[name] || defaultSeconds);
  if (!(seconds > 0)) throw new RangeError(`${name} is "${process.env[name]}", expected a positive number of seconds`);
  return 1000 * seconds;
}

export function checkTimeout(name: string, milliseconds: number): number {
  if (typeof milliseconds === "number" && milliseconds > 0 && milliseconds <= MAX_TIMEOUT_MS) return milliseconds;
  throw new RangeError(`${name} is ${milliseconds}, expected more than 0 and at most ${MAX_TIMEOUT_MS}`);
}

/** The error omits `value`, which may be a secret. */
export function checkHeaderValue(name: string, value: string): string {
  if (/^[ -~]*$/.test(value)) return value;
  throw new TypeError(`${name} must be one line of printable ASCII characters`);
}
