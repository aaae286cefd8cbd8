// Regenerates docs/console.png, or the file given as the first argument. Uses real servers and a real host with
// scripted replies.

import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startRun } from "./fixtures.js";
import { BrowserSession, launchChromium, signIn } from "./harness/browser.js";
import { Deployment } from "./harness/deployment.js";
import { REPOSITORY_ROOT } from "./harness/process.js";

const formatOutputs = (values) =>
  Object.entries(values)
    .map(([name, value]) => `OUTPUT ${name}: ${value}`)
    .join("\n");

async function createSampleRuns(copse) {
  const host = await copse.startScriptedHost();
  await copse.applyExample("pipeline.yaml");
  // The test step runs the scripted host's command in place of `make test`.
  const { workflow } = await copse.callRpc("WorkflowService/GetWorkflow", { workflow: "pipeline" });
  workflow.nodes.find((node) => node.id === "test").command = host.command;
  await copse.callRpc("WorkflowService/SaveWorkflow", { workflow });
  const replyAfterDelay = async (run, node, text) => {
    // Gives each log entry a different timestamp.
    await sleep(1000);
    await host.sendReply(run, node, text);
  };

  const mainRun = await startRun(copse, "pipeline", "Retry uploads that time out");
  await replyAfterDelay(mainRun, "triage", "Retry three times with backoff, and keep the upload's id.");
  await replyAfterDelay(mainRun, "claim", "retry-uploads");
  await replyAfterDelay(mainRun, "code", "Added the retries, with a test for a dropped connection.");
  await replyAfterDelay(mainRun, "test", "214 tests passed");
  await replyAfterDelay(
    mainRun,
    "review",
    formatOutputs({ verdict: "revise", findings: "the last error is swallowed" }),
  );
  await replyAfterDelay(mainRun, "code", "The last error now reaches the caller, and has a test.");
  await replyAfterDelay(mainRun, "test", "215 tests passed");

  const approvalRun = await startRun(copse, "pipeline", "Export to CSV");
  for (const node of ["triage", "claim", "code"]) await host.sendReply(approvalRun, node, "Done.");
  await host.sendReply(approvalRun, "review", formatOutputs({ verdict: "approve", findings: "none" }));
  await host.sendReply(approvalRun, "test", "All tests passed");

  await copse.callRpc("WorkflowService/UpdateWorkflow", { workflow: "delivery", maxConcurrent: 1 });
  const themeRun = await startRun(copse, "delivery", "Add a dark theme");
  for (const node of ["planner", "writer"]) await host.sendReply(themeRun, node, "Done.");
  await startRun(copse, "delivery", "Announce the new pricing");
  await startRun(copse, "delivery", "Shorten the sign-up form");
  return mainRun;
}

const [copse, chromium] = [new Deployment(), await launchChromium()];
try {
  await copse.start();
  const run = await createSampleRuns(copse);
  const options = { viewport: { width: 1440, height: 1040 }, deviceScaleFactor: 1.5 };
  const page = await new BrowserSession(chromium).newPage(copse.url, options);
  await signIn(page, copse.ownerToken);
  await page.goto(`/stage?run=${run}`);
  await page.getByRole("article").getByText("Coder", { exact: true }).waitFor();
  await page.evaluate(() => {
    // The console uses the system font. A server's default font is rarely what users see, so prefer Inter.
    document.body.style.fontFamily = "Inter, system-ui";
    const log = document.querySelector("[role=log]");
    log.scrollTop = log.scrollHeight;
  });
  await page.screenshot({ path: process.argv[2] ?? join(REPOSITORY_ROOT, "docs/console.png"), caret: "initial" });
} finally {
  await chromium.close();
  await copse.shutDown();
}
