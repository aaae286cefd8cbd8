// The host of the scenarios in host_scenarios.rs. fixture.rs describes its handlers.

import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { Host, RetryLater } from "copse-sdk";

const GATE_POLL_MS = 20;

const host = new Host(undefined, {
  concurrency: Number(process.env.CONCURRENCY ?? 1),
  heartbeatTimeoutMs: Number(process.env.HEARTBEAT_SECONDS ?? 60) * 1000,
  labels: process.env.LABELS?.split(" "),
});
const deferredRunIds = new Set<string>();

async function waitAtGate(name: string, signal: AbortSignal) {
  while (!existsSync(name)) await setTimeout(GATE_POLL_MS, undefined, { signal });
}

function blockAtGate(name: string) {
  while (!existsSync(name)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, GATE_POLL_MS);
}

host.step({ node: "echo" }, (step) => {
  console.log("started", step.runId);
  return { out: step.inputs.brief };
});

host.step({ node: "gated" }, async (step) => {
  console.log("started", step.runId);
  step.signal.addEventListener("abort", () => console.log("cancelled", step.runId));
  await waitAtGate("first", step.signal);
  console.log("resumed", step.runId);
  await waitAtGate("second", step.signal);
  console.log("finished", step.runId);
  return step.inputs.brief;
});

host.step({ node: "raising" }, (step) => {
  throw new Error(step.inputs.brief);
});

host.step({ node: "blocking" }, (step) => {
  console.log("started", step.runId);
  blockAtGate("first");
  return step.inputs.brief;
});

host.step({ node: "deferring" }, (step) => {
  if (deferredRunIds.has(step.runId)) return step.inputs.brief;
  deferredRunIds.add(step.runId);
  step.reportUsage({ inputTokens: 5 });
  throw new RetryLater("rate limit", { delayMs: 1000 });
});

host.step({ node: "reporting" }, async (step) => {
  step.transcript.addMessage("before the gate");
  step.reportUsage({ inputTokens: 100, cachedInputTokens: 40, outputTokens: 10, costMicros: 1000 });
  await waitAtGate("first", step.signal);
  for (let index = 0; index < 200; index++) step.transcript.addLog(String(index));
  step.reportUsage({ inputTokens: 200, outputTokens: 20, costMicros: 2000 });
  return step.inputs.brief;
});

host.step({ node: "oversized" }, (step) => "x".repeat(Number(step.inputs.brief)));

host.step(async (step) => {
  if (step.bot.name !== "Chief") return `${step.bot.name} finished.`;
  if (step.turn > 1) return { result: step.text };
  for (const child of ["Coder", "Tester"]) await step.delegate(child, "Do your part");
});

host.onRelease((release) => console.log("released", release.runId));

await host.run();
