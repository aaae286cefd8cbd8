import assert from "node:assert/strict";
import { getRun, saveWorkflow, startRun, waitForRunStatus } from "./fixtures.js";
import { assertAccessible, assertMarkupEscaped, browserTest, HTML_INJECTION, saveScreenshots } from "./harness.js";

/** The Ship step runs only if the Review step outputs the verdict `pass`. */
const CONDITIONAL_WORKFLOW = {
  id: "gated",
  nodes: [
    { id: "review", name: "Review", outputs: [{ name: "verdict" }] },
    { id: "ship", name: "Ship" },
  ],
  edges: [{ source: "review", target: "ship", when: { output: "verdict", eq: "pass" } }],
};

const findCard = (page, title) => page.getByRole("article").filter({ hasText: title });
const findRow = (page, title) => page.getByRole("row").filter({ hasText: title });

browserTest("the Stage, the history and the run's page show each outcome", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  await saveWorkflow(copse, CONDITIONAL_WORKFLOW);
  for (const [title, reply, tag, reason] of [
    ["Duplicate", "EARLY-END open-pr", "Not needed", /a step ended it early \(open-pr\)/],
    ["Unclear", "EARLY-END needs-human", "Needs a person", /The run needs a person/],
    ["Rejected", "OUTPUT verdict: fail", "Halted", /halted at review: verdict = fail/i],
  ]) {
    const run = await startRun(copse, "gated", title);
    await page.goto("/stage");
    await host.sendReply(run, "review", reply);
    await findCard(page, title).getByText(tag, { exact: true }).waitFor();
    assert.match(await findCard(page, title).innerText(), reason);
    await page.locator("#outcome").getByText(reason).waitFor();
    assert.match(await page.locator("#focus header").innerText(), /1 of 2 steps/);
    await assertAccessible(page);
    await saveScreenshots(page, `stage-${title.toLowerCase()}`);

    await page.goto("/runs");
    assert.equal(await findRow(page, title).locator(".tag").innerText(), tag);
    assert.match(await findRow(page, title).innerText(), reason);
    await saveScreenshots(page, "runs-outcomes");
    await page.getByRole("link", { name: title }).click();
    await page.locator("#outcome").getByText(reason).waitFor();
  }
  await page.getByRole("img", { name: "Review: ■ Halted: fail" }).waitFor();
  await assertAccessible(page);
});

browserTest("HTML in a verdict that halts a run is escaped", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  await saveWorkflow(copse, CONDITIONAL_WORKFLOW);
  const run = await startRun(copse, "gated", "Markup");
  await host.sendReply(run, "review", `OUTPUT verdict: no ${HTML_INJECTION}`);
  await waitForRunStatus(copse, run, "DONE");
  for (const path of ["/stage", "/runs", `/run/${run}`]) {
    await page.goto(path);
    await assertMarkupEscaped(page);
  }
});

browserTest(
  "a failed run and its retry link to each other, and a second retry is not started",
  async ({ copse, page }) => {
    const failedRunId = await startRun(copse, "weekly", "Week 12");
    await copse.callRpc("WorkflowService/StopRun", { run: failedRunId });
    await waitForRunStatus(copse, failedRunId, "FAILED");
    await page.goto(`/run/${failedRunId}`);
    const { run: retryRun } = await copse.callRpc("WorkflowService/RetryRun", { run: failedRunId });
    await page.getByRole("button", { name: "Retry" }).click();
    await page.getByText("The task already has a retry under way").waitFor();
    assert.equal(await page.locator("#focus").getAttribute("data-run"), retryRun.id);
    assert.equal(await page.getByRole("button", { name: "Retry" }).count(), 0);

    await page.getByRole("link", { name: "Open the run that failed" }).click();
    await page.waitForURL(`**/run/${failedRunId}`);
    assert.equal(await page.getByRole("button", { name: "Retry" }).count(), 0);
    await assertAccessible(page);
    await saveScreenshots(page, "run-retried");
    await page.getByRole("link", { name: "Open the retry" }).click();
    await page.waitForURL(`**/run/${retryRun.id}`);

    await page.goto("/runs");
    assert.equal(await page.getByRole("link", { name: "Retried" }).getAttribute("href"), `/run/${retryRun.id}`);
  },
);

browserTest("a failed run can be retried again after its retry halted", async ({ copse, page }) => {
  await saveWorkflow(copse, CONDITIONAL_WORKFLOW);
  const failedRunId = await startRun(copse, "gated", "A change");
  await copse.callRpc("WorkflowService/StopRun", { run: failedRunId });
  await waitForRunStatus(copse, failedRunId, "FAILED");
  const { run: retryRun } = await copse.callRpc("WorkflowService/RetryRun", { run: failedRunId });
  await (await copse.startScriptedHost()).sendReply(retryRun.id, "review", "OUTPUT verdict: fail");
  await waitForRunStatus(copse, retryRun.id, "DONE");

  await page.goto(`/run/${failedRunId}`);
  await page.getByRole("button", { name: "Retry" }).click();
  await page.locator("#focus").getByText("This run is a retry").waitFor();
  assert.notEqual((await getRun(copse, failedRunId)).retriedBy, retryRun.id);
});

browserTest("a save that reissues an approval request clears the partly filled form", async ({ copse, page }) => {
  const saveRefund = (amount) =>
    saveWorkflow(copse, {
      id: "refund",
      nodes: [
        { id: "ask", prompt: `Refund ${amount}?`, approval: {}, outputs: [{ name: "decision" }] },
        { id: "pay", prompt: `Refund ${amount}.` },
      ],
      edges: [{ source: "ask", target: "pay", when: { output: "decision", eq: "approve" } }],
    });
  await saveRefund("10");
  const run = await startRun(copse, "refund", "A refund");
  await page.goto(`/run/${run}`);
  await page.getByRole("radio", { name: "approve" }).check();
  await page.getByLabel("Comment").fill("A small amount");

  await saveRefund("10,000");
  await page.getByRole("group", { name: "Question" }).getByText("Refund 10,000?").waitFor();
  await page.getByText("This is question 2 of this step").waitFor();
  assert.equal(await page.getByRole("radio", { name: "approve" }).isChecked(), false);
  assert.equal(await page.getByLabel("Comment").inputValue(), "");
  await saveScreenshots(page, "run-asked-again");
  assert.equal((await getRun(copse, run)).nodes[0].status, "NODE_STATUS_AWAITING_ANSWER");
});
