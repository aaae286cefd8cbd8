// A complete Copse deployment on loopback, with its data in a temporary directory.

import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { Agent, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { ScriptedHost } from "./host.js";
import { buildEnvironment, getExecutablePath, Process, REPOSITORY_ROOT } from "./process.js";

export class Deployment {
  directory = mkdtempSync(join(tmpdir(), "copse-console-"));
  /** The gateway's origin. */
  url = "";
  /** The owner token for the default namespace. Empty if authentication is disabled. */
  ownerToken = "";
  #env;
  #servers = new Map();
  #processes = [];
  #agent = new Agent({ keepAlive: true });

  constructor({ auth = true } = {}) {
    this.#env = auth ? { COPSE_KEY: randomBytes(32).toString("hex") } : {};
  }

  async start({ separateProcesses = false } = {}) {
    const dataFlags = ["--data", join(this.directory, "data")];
    if (separateProcesses) {
      const treeFlags = ["--tree-url", await this.#startServer("tree", "copse-tree", dataFlags)];
      const workflowFlags = [
        "--workflow-url",
        await this.#startServer("workflow", "copse-workflow", [...dataFlags, ...treeFlags]),
      ];
      this.url = await this.#startServer("gateway", "copse", ["serve", ...treeFlags, ...workflowFlags]);
    } else {
      this.url = await this.#startServer("gateway", "copse", ["serve", ...dataFlags]);
    }
    if (this.#env.COPSE_KEY) this.ownerToken = await this.createToken("--kind", "owner");
  }

  /** Runs `copse token` with `flags` and returns the token. */
  createToken(...flags) {
    return this.#runCli(["token", ...flags], this.#env);
  }

  /** Runs a `copse` command as the owner and returns its standard output. */
  runCommand(...args) {
    return this.#runCli(args, this.ownerToken ? { COPSE_TOKEN: this.ownerToken } : {});
  }

  /** Applies the workflow file `examples/${file}` as the owner. */
  applyExample(file) {
    return this.runCommand("workflow", "apply", join(REPOSITORY_ROOT, "examples", file));
  }

  /**
   * Calls an RPC such as "TreeService/ListBots" through the JSON API, as the owner unless `headers` override that.
   * Throws on an error response, with the `google.rpc.Status` as the error's `cause`.
   */
  async callRpc(method, requestBody = {}, headers = {}) {
    const authorization = this.ownerToken ? { authorization: `Bearer ${this.ownerToken}` } : {};
    const options = {
      method: "POST",
      agent: this.#agent,
      headers: { "content-type": "application/json", ...authorization, ...headers },
    };
    const response = await new Promise((resolve, reject) => {
      request(`${this.url}/copse.v1.${method}`, options, resolve).on("error", reject).end(JSON.stringify(requestBody));
    });
    const responseBody = await json(response);
    if (response.statusCode !== 200) throw new Error(`${method}: ${responseBody.message}`, { cause: responseBody });
    return responseBody;
  }

  /** Sends SIGKILL to `service`: "gateway" or, with `separateProcesses`, "tree" or "workflow". */
  killService(service) {
    return this.#servers.get(service).process.kill();
  }

  /** Sends SIGSTOP to `service`, which keeps its connections open but does not respond until `resumeService`. */
  suspendService(service) {
    this.#servers.get(service).process.sendSignal("SIGSTOP");
  }

  resumeService(service) {
    this.#servers.get(service).process.sendSignal("SIGCONT");
  }

  /** Restarts `service` with the same port and data directory. */
  async restartService(service) {
    await this.killService(service);
    const { name, args, address } = this.#servers.get(service);
    await this.#startServer(service, name, args, address);
  }

  /** Starts `copse host --exec command`. */
  async startHost(command, ...flags) {
    const token = this.ownerToken ? { COPSE_TOKEN: await this.createToken("--kind", "host") } : {};
    const args = ["host", "--address", this.url, "--work-dir", join(this.directory, "runs"), "--exec", command];
    return this.#spawnProcess("copse", [...args, ...flags], token);
  }

  /** Starts a `copse host` on which each step blocks until the test supplies its reply. */
  async startScriptedHost() {
    const host = new ScriptedHost(mkdtempSync(join(this.directory, "replies-")));
    await this.startHost(host.command, "--concurrency", "32", "--allow-commands");
    return host;
  }

  formatLogs() {
    return this.#processes.map(({ description, log }) => `---- ${description}\n${log.slice(-4000)}`).join("\n");
  }

  async shutDown() {
    this.#agent.destroy();
    await Promise.all(this.#processes.map((process) => process.kill()));
    rmSync(this.directory, { recursive: true, force: true, maxRetries: 3 });
  }

  async #runCli(args, variables) {
    const env = buildEnvironment({ ...variables, COPSE_ADDRESS: this.url });
    const { stdout } = await promisify(execFile)(getExecutablePath("copse"), args, { env });
    return stdout.trim();
  }

  async #startServer(service, name, args, listenAddress = "127.0.0.1:0") {
    const process = this.#spawnProcess(name, [...args, "--listen", listenAddress], this.#env);
    const [, address] = await process.waitForOutput(/listening on (\S+:\d+)\D/);
    this.#servers.set(service, { name, args, address, process });
    return `http://${address}`;
  }

  #spawnProcess(name, args, env) {
    const process = new Process(name, args, { cwd: this.directory, env });
    this.#processes.push(process);
    return process;
  }
}
