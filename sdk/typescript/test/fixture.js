import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempDisposableSync } from "node:fs";
import { connect, createServer } from "node:http2";
import { createServer as createTcpServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, CopseError, Host } from "copse-sdk";
import { startServer } from "copse-sdk/testing";

const WAIT_TIMEOUT_MS = 60_000;

/** Starts one server for the file. Returns a function that gives a test its own namespace on it. */
export function useServer() {
  let server;
  before(async () => {
    server = await startServer();
  });
  after(() => server?.stop());
  return (context) => {
    const options = { token: server.token, namespace: randomUUID() };
    const client = new Client(server.address, options);
    context.after(() => client.close());
    const createHost = (hostOptions = {}, address = server.address) => {
      const warnings = [];
      const logger = { info() {}, warn: (message) => warnings.push(message) };
      const host = new Host(address, { ...options, logger, ...hostOptions });
      context.after(() => host.stop({ force: true }));
      return Object.assign(host, { warnings });
    };
    return { server, client, options, createHost };
  };
}

export function createTempDirectory() {
  return mkdtempDisposableSync(join(tmpdir(), "copse-sdk-test-"));
}

export async function waitUntil(getValue) {
  for (const deadline = Date.now() + WAIT_TIMEOUT_MS; Date.now() < deadline; await sleep(10)) {
    const value = await getValue();
    if (value) return value;
  }
  assert.fail(`timed out waiting for ${getValue}`);
}

/** Returns a validator for `assert.rejects`. */
export function hasReason(reason) {
  return (error) => error instanceof CopseError && error.reason === reason;
}

/** Registers `chief`, with the children `dev` and `travel`. */
export async function registerBots(client) {
  await client.tree.registerBot({ id: "chief", name: "Chief", main: true });
  await client.tree.registerBot({ id: "dev", name: "Developer", role: "Writes code" });
  await client.tree.registerBot({ id: "travel", name: "Travel", role: "Books trips" });
}

/** Saves a workflow with one node, `work`. */
export async function saveWorkflow(client, id, node = {}, fields = {}) {
  const nodes = [{ id: "work", prompt: "Work.", outputs: [{ name: "out" }], ...node }];
  await client.workflow.saveWorkflow({ workflow: { id, name: `The ${id}`, maxConcurrent: 8, nodes, ...fields } });
}

export async function startRun(client, workflow, title = "A task") {
  return (await client.workflow.startRun({ workflow, task: { title } })).run.id;
}

export async function waitForRun(client, runId) {
  return (await client.workflow.waitRun({ run: runId })).run;
}

export async function completeRun(client, workflow, title) {
  return waitForRun(client, await startRun(client, workflow, title));
}

/**
 * Starts an HTTP/2 proxy to `address`, which records each call in `calls`. If `dropResponse(call, body)` returns true for
 * a unary call, the server has handled it, and the client gets a reset stream.
 */
export async function startProxy(context, address, dropResponse = () => false) {
  const upstream = connect(`http://${address}`).on("error", () => {});
  const calls = [];
  const sessions = new Set();
  const proxy = createServer().on("session", (session) => sessions.add(session));
  proxy.on("stream", (stream, headers) => {
    const call = { method: headers[":path"].split("/").at(-1), headers };
    calls.push(call);
    const request = upstream.request(headers).on("error", () => {});
    stream.on("error", () => {}).on("close", () => request.close(8));
    stream.pipe(request);
    const [chunks, response] = [[], {}];
    request.on("response", (value) => Object.assign(response, { headers: value }));
    request.on("trailers", (value) => Object.assign(response, { trailers: value }));
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", () => {
      const body = Buffer.concat(chunks);
      if (stream.closed || !response.headers) return;
      if (dropResponse(call, body)) return stream.close(2);
      stream.respond(response.headers, response.trailers ? { waitForTrailers: true } : { endStream: true });
      if (response.trailers) stream.on("wantTrailers", () => stream.sendTrailers(response.trailers)).end(body);
    });
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  context.after(() => {
    for (const session of [upstream, ...sessions]) session.destroy();
    proxy.close();
  });
  return { address: `127.0.0.1:${proxy.address().port}`, calls };
}

/** Starts a server that accepts connections and never responds. Returns its address. */
export async function startSilentServer(context) {
  const sockets = [];
  const server = createTcpServer((socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return `127.0.0.1:${server.address().port}`;
}

/** Returns a `dropResponse` that drops the first response for which `predicate` is true. */
export function dropFirst(predicate) {
  let hasDropped = false;
  return (call, body) => {
    if (hasDropped) return false;
    hasDropped = predicate(call, body);
    return hasDropped;
  };
}
