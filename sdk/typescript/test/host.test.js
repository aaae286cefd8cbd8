// The scenarios that both SDKs share are in tests/e2e/sdk. These cover the rest.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { ErrorReason, Host, RetryLater } from "copse-sdk";
import { AttemptEnd, NodeStatus, RunStatus, TranscriptEntryKind } from "copse-sdk/v1";
import {
  completeRun,
  createTempDirectory,
  hasReason,
  registerBots,
  saveWorkflow,
  startProxy,
  startRun,
  useServer,
  waitForRun,
  waitUntil,
} from "./fixture.js";

const setUp = useServer();
const getOutputs = (run) => ({ ...run.nodes[0].outputs });

test("the most specific handler gets a step, by workflow id or name", async (context) => {
  const { client, createHost } = setUp(context);
  const cases = [
    ["first", "review", "both"],
    ["second", "review", "node"],
    ["third", "review", "workflow"],
    ["fourth", "work", "default"],
  ];
  const host = createHost().step(() => "default");
  host.step({ workflow: "The third" }, () => "workflow").step({ node: "review" }, () => "node");
  void host.step({ workflow: "first", node: "review" }, () => "both").serve();
  for (const [workflow, id, out] of cases) {
    await saveWorkflow(client, workflow, { id });
    assert.deepEqual(getOutputs(await completeRun(client, workflow)), { out });
  }
});

test("a host for one workflow takes its child runs and delegations, and no other workflow's steps", async (context) => {
  const { client, createHost } = setUp(context);
  await registerBots(client);
  await saveWorkflow(client, "other");
  await saveWorkflow(client, "team", { assignee: "chief" }, { outputs: ["out"] });
  await saveWorkflow(client, "parent", { workflow: "team", prompt: "" });
  const otherRunId = await startRun(client, "other");
  const host = createHost().step({ workflow: "parent" }, async (step) => {
    if (step.bot.id === "dev") return step.text.includes("second line") ? "Built." : "No brief.";
    if (step.turn > 1) return { out: step.text.includes("Built.") };
    await step.delegate("Developer", `${"🌳".repeat(600)}\nsecond line`);
  });
  void host.serve();
  assert.deepEqual(getOutputs(await completeRun(client, "parent")), { out: "true" });
  assert.deepEqual((await client.workflow.listAttempts({ run: otherRunId })).attempts, []);
});

test("a result is converted, or fails its step with the cause", async (context) => {
  const { client, createHost } = setUp(context);
  await saveWorkflow(client, "one");
  let handler;
  void createHost()
    .step((step) => handler(step))
    .serve();
  handler = () => ({ out: { count: 2n ** 60n, list: [1] }, other: null });
  assert.deepEqual(getOutputs(await completeRun(client, "one")), { out: '{"count":1152921504606846976,"list":[1]}' });
  handler = () => ({ out: new Map([["tags", new Set(["a"])]]) });
  assert.deepEqual(getOutputs(await completeRun(client, "one")), { out: '{"tags":["a"]}' });
  handler = () => "a lone surrogate \ud800";
  assert.deepEqual(getOutputs(await completeRun(client, "one")), { out: "a lone surrogate \ufffd" });
  for (const [failingHandler, expected] of [
    [() => new Map(), /returned Map, expected a string or a plain object/],
    [() => Promise.reject(Object.create(null)), /cannot be converted to a string/],
    [(step) => step.reportUsage({ input_tokens: 1 }), /usage has the field input_tokens/],
    [(step) => step.reportUsage({ costMicros: -1 }), /usage.costMicros is -1/],
  ]) {
    handler = failingHandler;
    assert.match((await completeRun(client, "one")).failure.text, expected);
  }
});

test("step.client acts as the bot, even if the host has a token file", async (context) => {
  const { server, client, createHost } = setUp(context);
  using directory = createTempDirectory();
  const tokenFile = join(directory.path, "token");
  writeFileSync(tokenFile, server.token);
  await saveWorkflow(client, "one");
  const host = createHost({ token: undefined, tokenFile }).step(async (step) => {
    assert.deepEqual((await host.client.tree.listBots()).bots, []);
    await assert.rejects(step.client.tree.registerBot({ id: "x", name: "X" }), hasReason(ErrorReason.NOT_PERMITTED));
    assert.ok(!JSON.stringify({ ...step, deadline: undefined }).includes(step.credential));
    await step.client.workflow.submitOutputs({ outputs: { out: "submitted" } });
  });
  void host.serve();
  assert.deepEqual(getOutputs(await completeRun(client, "one")), { out: "submitted" });
});

test("a reply waits for a new token in the token file", async (context) => {
  const { server, client, createHost } = setUp(context);
  using directory = createTempDirectory();
  const tokenFile = join(directory.path, "token");
  writeFileSync(tokenFile, server.token);
  await saveWorkflow(client, "one");
  const host = createHost({ tokenFile }).step(() => {
    writeFileSync(tokenFile, "invalid");
    return "delivered";
  });
  void host.serve();
  const runId = await startRun(client, "one");
  await waitUntil(() => host.warnings.some((warning) => warning.includes("waiting for a new token")));
  writeFileSync(tokenFile, server.token);
  assert.deepEqual(getOutputs(await waitForRun(client, runId)), { out: "delivered" });
});

test("a step that is withdrawn while another handler blocks never starts", async (context) => {
  const { server, client, options, createHost } = setUp(context);
  await saveWorkflow(client, "one");
  // While the handler blocks, this program starts a run, and stops it once the host has accepted its step. A third
  // run's acceptance then shows that the host has received the withdrawal.
  const program = `
    import { Client } from "copse-sdk";
    import { startRun, waitUntil } from "./fixture.js";
    const client = new Client();
    async function startAcceptedRun(title) {
      const run = await startRun(client, "one", title);
      await waitUntil(async () => (await client.workflow.getRun({ run })).run.nodes[0].status === ${NodeStatus.RUNNING});
      return run;
    }
    await client.workflow.stopRun({ run: await startAcceptedRun("Withdrawn") });
    console.log(await startAcceptedRun("Last"));`;
  const env = { COPSE_ADDRESS: server.address, COPSE_TOKEN: options.token, COPSE_NAMESPACE: options.namespace };
  const startedRunIds = [];
  const host = createHost().step(({ runId }) => {
    if (startedRunIds.push(runId) > 1) return "done";
    const args = ["--input-type=module", "--eval", program];
    return execFileSync(process.execPath, args, { cwd: import.meta.dirname, env, encoding: "utf8" }).trim();
  });
  void host.serve();
  const blockingRun = await completeRun(client, "one");
  const lastRun = await waitForRun(client, getOutputs(blockingRun).out);
  assert.deepEqual([lastRun.status, startedRunIds], [RunStatus.DONE, [blockingRun.id, lastRun.id]]);
});

test("a handler is aborted if all of its poll responses are lost", async (context) => {
  const { server, client, createHost } = setUp(context);
  await saveWorkflow(client, "one");
  let signal;
  const proxy = await startProxy(context, server.address, ({ method }) => method === "Poll" && signal !== undefined);
  const host = createHost({ heartbeatTimeoutMs: 4000 }, proxy.address).step((step) => {
    signal = step.signal;
    return once(signal, "abort");
  });
  void host.serve();
  const run = await startRun(client, "one");
  await waitUntil(() => signal);
  await client.workflow.stopRun({ run });
  await waitUntil(() => signal.aborted);
  assert.equal(signal.reason.name, "AbortError");
});

test("RetryLater pauses only the step's agent", async (context) => {
  const { client, createHost } = setUp(context);
  await saveWorkflow(client, "limited", { agent: "limited" });
  await saveWorkflow(client, "other");
  const host = createHost({ agents: ["limited"], concurrency: 1 }).step(({ bot }) => {
    if (bot.agent) throw new RetryLater("x".repeat(5000), { delayMs: Number.NaN });
    return "done";
  });
  const listAttemptEnds = async (run) => (await client.workflow.listAttempts({ run })).attempts.map(({ end }) => end);
  void host.serve();
  const deferredRunId = await startRun(client, "limited");
  await waitUntil(async () => (await listAttemptEnds(deferredRunId))[0] === AttemptEnd.DEFERRED);
  const waitingRunId = await startRun(client, "limited");
  assert.equal((await completeRun(client, "other")).status, RunStatus.DONE);
  assert.deepEqual(await listAttemptEnds(waitingRunId), []);
});

test("a transcript has its tool calls, and survives an entry that exceeds the request limit", async (context) => {
  const { client, createHost } = setUp(context);
  await saveWorkflow(client, "one");
  const host = createHost().step((step) => {
    const id = step.transcript.addToolCall("search", { query: "trees" }, { id: "call-1" });
    step.transcript.addToolResult(id, new Error("offline"), { failed: true });
    step.log("x".repeat(20_000));
    step.transcript.addThought("y".repeat(20 << 20));
    step.transcript.addMessage("last");
    return "done";
  });
  void host.serve();
  const run = await completeRun(client, "one");
  const entries = [];
  for (let page = { nextOffset: 0 }; !page.complete; entries.push(...page.entries)) {
    page = await client.workflow.getTranscript({ run: run.id, node: "work", offset: page.nextOffset });
  }
  assert.deepEqual(
    [0, 1, -1]
      .map((index) => entries.at(index))
      .map((entry) => [entry.kind, entry.toolCallId, entry.text, entry.failed]),
    [
      [TranscriptEntryKind.TOOL_CALL, "call-1", '{"query":"trees"}', false],
      [TranscriptEntryKind.TOOL_RESULT, "call-1", "Error: offline", true],
      [TranscriptEntryKind.MESSAGE, "", "last", false],
    ],
  );
});

test("a full transcript buffer keeps the start and the end, with their offsets", async () => {
  const { TranscriptBuffer } = await import(new URL("host/transcript_buffer.js", import.meta.resolve("copse-sdk")));
  const buffer = new TranscriptBuffer();
  for (let index = 0; index < 20_000; index++) buffer.addEntry({ text: `${index}`.padEnd(1000) });
  const offsets = [];
  for (let chunk = buffer.takeChunk(); chunk; chunk = buffer.takeChunk()) {
    for (const [index, { text }] of chunk.transcript.entries()) {
      assert.equal(Number(text), chunk.transcriptOffset + index);
      offsets.push(Number(text));
    }
  }
  const gapCount = offsets.filter((offset, index) => index > 0 && offset !== offsets[index - 1] + 1).length;
  assert.deepEqual([offsets[0], offsets.at(-1), gapCount], [0, 19_999, 1]);
  assert.ok(offsets.length < 8200);
});

test("many runs each get one step and one release, within the concurrency", async (context) => {
  const { client, createHost } = setUp(context);
  await saveWorkflow(client, "one");
  const runIds = await Promise.all(Array.from({ length: 24 }, () => startRun(client, "one")));
  const [startedRunIds, releasedRunIds] = [[], []];
  let [activeCount, maxActiveCount] = [0, 0];
  const host = createHost({ concurrency: 5 }).step(async ({ runId }) => {
    startedRunIds.push(runId);
    maxActiveCount = Math.max(maxActiveCount, ++activeCount);
    await waitUntil(() => maxActiveCount >= 5);
    activeCount--;
    return "done";
  });
  host.onRelease(({ runId }) => {
    releasedRunIds.push(runId);
    throw new Error("a failed release handler does not stop the host");
  });
  const serving = host.serve();
  await waitUntil(() => releasedRunIds.length >= runIds.length);
  await host.stop();
  await serving;
  assert.deepEqual([startedRunIds.sort(), releasedRunIds.sort(), maxActiveCount], [runIds.sort(), runIds, 5]);
});

test("misuse is rejected with its cause", async (context) => {
  const { createHost } = setUp(context);
  const handler = () => "";
  assert.throws(() => new Host("127.0.0.1:1", { concurrency: 0 }), /concurrency is 0/);
  assert.throws(() => new Host("127.0.0.1:1", { labels: "gpu" }), /labels is 'gpu'/);
  assert.throws(() => createHost().step({ workflows: "one" }, handler), /the selector is/);
  assert.throws(() => createHost().step({ workflow: undefined }, handler), /the selector is/);
  assert.throws(() => createHost().step(handler).step(handler), /already has a handler/);
  await assert.rejects(createHost().serve(), /no handler/);
  await assert.rejects(
    createHost().step({ workflow: "missing" }, handler).serve(),
    hasReason(ErrorReason.WORKFLOW_NOT_FOUND),
  );
});
