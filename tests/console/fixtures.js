// Workflow, run and channel fixtures for the tests and for screenshot.js.

import { waitUntil } from "./harness/wait.js";

/** Three steps: Draft, an approval that loops back to Draft unless it approves, and Publish. */
export const REVIEWED_WORKFLOW = {
  id: "reviewed",
  name: "Reviewed",
  nodes: [
    { id: "draft", name: "Draft", outputs: [{ name: "text" }] },
    { id: "gate", name: "Gate", approval: {}, inputs: [{ name: "text" }], outputs: [{ name: "decision" }] },
    { id: "publish", name: "Publish" },
  ],
  edges: [
    { source: "draft", target: "gate" },
    { source: "gate", target: "publish" },
    { source: "gate", target: "draft", loop: { until: { output: "decision", eq: "approve" }, failAtMax: true } },
  ],
};

/** Returns a workflow of `length` sequential steps with the ids `s0`, `s1` and so on. */
export function buildLinearWorkflow(id, length) {
  const nodes = Array.from({ length }, (_, index) => ({ id: `s${index}` }));
  const edges = nodes.slice(1).map((node, index) => ({ source: `s${index}`, target: node.id }));
  return { id, nodes, edges };
}

export function saveWorkflow(copse, workflow) {
  return copse.callRpc("WorkflowService/SaveWorkflow", { workflow });
}

/** Starts a run and returns its id. */
export async function startRun(copse, workflow, title, brief = "") {
  return (await copse.callRpc("WorkflowService/StartRun", { workflow, task: { title, brief } })).run.id;
}

export async function getRun(copse, run) {
  return (await copse.callRpc("WorkflowService/GetRun", { run })).run;
}

/** Waits until the run's status is `RUN_STATUS_${status}`. */
export function waitForRunStatus(copse, id, status) {
  return waitUntil(`run ${id} to be ${status}`, async () => {
    const run = await getRun(copse, id);
    return run.status === `RUN_STATUS_${status}` && run;
  });
}

/** Returns a function that calls `ChannelService` methods as the agent `id`. */
export function createAgentClient(copse, id) {
  return (method, message) => copse.callRpc(`ChannelService/${method}`, message, { "copse-caller": id });
}

/**
 * Sends heartbeats for `agentIds` until the returned function is called. Ignores errors, since the service may be down.
 */
export function startHeartbeats(copse, ...agentIds) {
  const sendHeartbeats = () => Promise.allSettled(agentIds.map((id) => createAgentClient(copse, id)("Heartbeat", {})));
  const timer = setInterval(sendHeartbeats, 200).unref();
  return () => clearInterval(timer);
}
