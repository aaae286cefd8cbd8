// A throw-away Copse server for tests.

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { Client } from "./client.js";

const STARTUP_TIMEOUT_MS = 60_000;
const MAX_LOG_LENGTH = 1 << 20;

export interface TestServerOptions {
  /** The `copse` executable. Default: `COPSE_BIN`, or else `copse` on the `PATH`. */
  executable?: string | undefined;
  /** Additional arguments for `copse serve`. */
  args?: readonly string[] | undefined;
}

/** A `copse serve` process on a free loopback port, with a random key and an empty store. */
class TestServer implements AsyncDisposable {
  readonly #executable: string;
  readonly #args: readonly string[];
  readonly #dataDirectory = mkdtempSync(join(tmpdir(), "copse-test-"));
  /** Omits inherited settings, such as `COPSE_DATABASE_URL`, which could point a test at real data. */
  readonly #environment = {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(COPSE|OTEL)_/.test(name))),
    COPSE_KEY: randomBytes(32).toString("hex"),
  };
  #process: { child: ChildProcess; closed: Promise<unknown> } | undefined;
  #address = "127.0.0.1:0";
  #token = "";
  #client: Client | undefined;
  #log = "";

  private constructor({ executable = process.env.COPSE_BIN || "copse", args = [] }: TestServerOptions) {
    this.#executable = executable;
    this.#args = args;
    process.on("exit", this.#removeServer);
  }

  /** Use `startServer`. */
  static async start(options: TestServerOptions): Promise<TestServer> {
    const server = new TestServer(options);
    try {
      await server.restart();
      server.#token = await server.issueToken("owner", "--all-namespaces");
    } catch (error) {
      await server.stop();
      throw error;
    }
    return server;
  }

  /** `HOST:PORT`. A restart keeps it. */
  get address(): string {
    return this.#address;
  }

  /** An owner token for all namespaces. */
  get token(): string {
    return this.#token;
  }

  /** A client with the owner token. It is closed with the server. */
  get client(): Client {
    this.#client ??= new Client(this.#address, { token: this.#token, namespace: "", caller: "" });
    return this.#client;
  }

  /** The end of the server's standard output and standard error. */
  get log(): string {
    return this.#log;
  }

  /** Signs a token. `args` are further arguments for `copse token`, such as `"--bot", "chief"`. */
  async issueToken(kind: "owner" | "host" | "bot" | "service", ...args: string[]): Promise<string> {
    const tokenArgs = ["token", "--kind", kind, "--address", this.#address, ...args];
    const { stdout } = await promisify(execFile)(this.#executable, tokenArgs, { env: this.#environment });
    return stdout.trim();
  }

  /** Kills the server, as in a crash, and keeps its store for `restart`. */
  async kill(): Promise<void> {
    this.#process?.child.kill("SIGKILL");
    await this.#process?.closed;
  }

  /** Kills the server if it is running, and starts it again with the same address, key and store. */
  async restart(): Promise<void> {
    await this.kill();
    const serveArgs = ["serve", "--listen", this.#address, "--data", this.#dataDirectory, ...this.#args];
    const child = spawn(this.#executable, serveArgs, { env: this.#environment, stdio: ["ignore", "pipe", "pipe"] });
    this.#process = { child, closed: new Promise((resolve) => child.on("close", resolve)) };
    const { promise, resolve, reject } = Promise.withResolvers<string>();
    const failStartup = (cause: string) => reject(new Error(`${this.#executable} serve ${cause}\n${this.#log}`));
    const timer = setTimeout(failStartup, STARTUP_TIMEOUT_MS, `did not start in ${STARTUP_TIMEOUT_MS} ms`);
    child.on("error", ({ message }) => failStartup(`cannot start: ${message}. Install copse, or set COPSE_BIN.`));
    child.on("close", (exitCode, signal) => failStartup(`exited with ${signal ?? exitCode}`));
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding("utf8").on("data", (text: string) => {
        this.#log = (this.#log + text).slice(-MAX_LOG_LENGTH);
      });
    }
    let output = "";
    child.stdout.on("data", (text: string) => {
      output += text;
      const address = /listening on (\S+)\n/.exec(output)?.[1];
      if (address) resolve(address);
    });
    this.#address = await promise.finally(() => clearTimeout(timer));
  }

  /** Kills the server and deletes its store. */
  async stop(): Promise<void> {
    this.#client?.close();
    await this.kill();
    this.#removeServer();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  readonly #removeServer = (): void => {
    process.off("exit", this.#removeServer);
    this.#process?.child.kill("SIGKILL");
    rmSync(this.#dataDirectory, { recursive: true, force: true, maxRetries: 3 });
  };
}

export type { TestServer };

/** Starts a throw-away server: `await using server = await startServer()`. */
export function startServer(options: TestServerOptions = {}): Promise<TestServer> {
  return TestServer.start(options);
}
