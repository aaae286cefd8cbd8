// Runs the Copse executables as child processes that are killed when the test process exits.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { waitUntil } from "./wait.js";

export const REPOSITORY_ROOT = fileURLToPath(new URL("../../..", import.meta.url));
export const TARGET_DIRECTORY = resolve(REPOSITORY_ROOT, process.env.CARGO_TARGET_DIR ?? "target");

let binaryDirectory = process.env.COPSE_TEST_BIN_DIR;

/** Returns the path of executable `name`. The first call builds all three, unless COPSE_TEST_BIN_DIR is set. */
export function getExecutablePath(name) {
  if (!binaryDirectory) {
    const binaries = ["copse", "copse-tree", "copse-workflow"].flatMap((binary) => ["--bin", binary]);
    // Selecting a test enables the same features as `cargo test`, so that cargo reuses that build.
    const args = ["build", "--quiet", "--workspace", "--test", "e2e", ...binaries];
    execFileSync("cargo", args, { cwd: REPOSITORY_ROOT, stdio: "inherit" });
    binaryDirectory = join(TARGET_DIRECTORY, "debug");
  }
  return resolve(binaryDirectory, name);
}

/**
 * Returns the environment plus `variables`. Drops inherited COPSE_* and OTEL_* variables, so tests cannot reach real
 * data.
 */
export function buildEnvironment(variables) {
  const inherited = Object.entries(process.env).filter(([name]) => !/^(COPSE|OTEL)_/.test(name));
  return { ...Object.fromEntries(inherited), ...variables };
}

const runningChildren = new Set();
process.on("exit", () => {
  for (const child of runningChildren) child.kill("SIGKILL");
});

export class Process {
  log = "";

  constructor(name, args, { cwd, env }) {
    this.description = [name, ...args].join(" ");
    this.child = spawn(getExecutablePath(name), args, {
      cwd,
      env: buildEnvironment(env),
      stdio: ["ignore", "pipe", "pipe"],
    });
    runningChildren.add(this.child);
    this.exited = once(this.child, "exit").finally(() => runningChildren.delete(this.child));
    for (const output of [this.child.stdout, this.child.stderr]) {
      output.setEncoding("utf8").on("data", (text) => {
        this.log += text;
      });
    }
  }

  /** Waits for output that matches `pattern`. */
  waitForOutput(pattern) {
    return waitUntil(`${pattern} from ${this.description}`, () => {
      const match = this.log.match(pattern);
      if (!match && !runningChildren.has(this.child)) throw new Error(`${this.description} exited:\n${this.log}`);
      return match;
    });
  }

  sendSignal(signal) {
    this.child.kill(signal);
  }

  /** Sends SIGKILL and waits for the process to exit. */
  async kill() {
    this.sendSignal("SIGKILL");
    await this.exited;
  }
}
