import assert from "node:assert/strict";
import { buildLinearWorkflow, saveWorkflow, startRun, waitForRunStatus } from "./fixtures.js";
import {
  assertAccessible,
  browserTest,
  reportLoadTime,
  runConcurrently,
  saveScreenshots,
  waitUntil,
} from "./harness.js";

const findRows = (page, table) => page.getByRole("group", { name: table }).locator("tbody tr");
const getRunTitles = (page, table) => findRows(page, table).getByRole("link").allTextContents();
const getRunCounts = (page) => page.locator(".tally a").allTextContents();

/** Polls for the next step and reports `reply` through `HostService`, which lets a test include usage figures. */
async function completeNextStep(copse, reply) {
  const pollRequest = { hostId: "metered", maxSteps: 1, wait: "30s" };
  const { token } = await waitUntil(
    "a step",
    async () => (await copse.callRpc("HostService/Poll", pollRequest)).steps[0],
  );
  await copse.callRpc("HostService/Report", { hostId: "metered", reports: [{ token, reply }] });
}

browserTest("a fan-out's page links to its items, and a delegated task has a live page", async ({ copse, page }) => {
  await saveWorkflow(copse, { id: "each", nodes: [{ id: "work", forEach: { input: "brief", maxParallel: 1 } }] });
  const runId = await startRun(copse, "each", "Fan out", "first\nsecond");
  await page.goto(`/run/${runId}`);
  await completeNextStep(copse, { text: "done" });
  await page.getByRole("link", { name: "work[1]" }).waitFor();
  await saveScreenshots(page, "run-children");
  await assertAccessible(page);
  await page.getByRole("link", { name: "work[0]" }).click();
  await page.getByRole("link", { name: "Step work of its parent run" }).waitFor();
  await completeNextStep(copse, { text: "done" });
  await waitForRunStatus(copse, runId, "DONE");

  await copse.callRpc("TreeService/RegisterBot", { id: "chief", name: "Chief", main: true });
  await copse.callRpc("WorkflowService/DelegateTask", { task: { title: "The goal" } });
  await page.goto("/runs");
  await page.getByRole("link", { name: "The goal" }).click();
  await page.getByText("Delegated to").waitFor();
  await completeNextStep(copse, { text: "the answer" });
  await page.locator("#outputs-task").waitFor();
});

browserTest(
  "the history shows each run's outcome, reason and usage, and each attempt's prompt and reply",
  async ({ copse, page }) => {
    await page.goto("/runs");
    await page.getByText("No past runs").waitFor();
    await assertAccessible(page);

    const usage = { inputTokens: 1000, outputTokens: 200, costMicros: 30_000 };
    await startRun(copse, "weekly", "Week 11");
    for (const text of ["Notes", "Figures", "A report"]) await completeNextStep(copse, { text, usage });
    const failedRunId = await startRun(copse, "weekly", "Week 12", "Mind the holiday");
    await completeNextStep(copse, { text: "Three things shipped", usage });
    await completeNextStep(copse, { text: "The figures do not add up", failed: true });

    const findHistoryRow = (title) => findRows(page, "History").filter({ hasText: title });
    await findHistoryRow("Week 12").getByText("Failed", { exact: true }).waitFor();
    assert.match(
      await findHistoryRow("Week 12").innerText(),
      /analyst: .*The figures do not add up.*1,200 tokens · \$0\.03/s,
    );
    assert.match(await findHistoryRow("Week 11").innerText(), /Done.*Weekly report.*3,600 tokens · \$0\.09/s);
    const { endedAt } = await waitForRunStatus(copse, failedRunId, "FAILED");
    assert.equal(
      await findHistoryRow("Week 12").locator("time").getAttribute("datetime"),
      endedAt.replace(/\.\d+/, ""),
    );
    await assertAccessible(page);
    await saveScreenshots(page, "runs");

    await page.getByLabel("Status").selectOption("Done");
    await findHistoryRow("Week 12").waitFor({ state: "detached" });
    assert.deepEqual(await getRunTitles(page, "History"), ["Week 11"]);
    await page.getByLabel("Status").selectOption("Failed");
    await page.getByRole("link", { name: "Week 12" }).click();

    const attempt = page.locator("#attempts details").filter({ hasText: /^Analyst/ });
    await attempt.locator("summary").click();
    assert.equal(await attempt.getByRole("group", { name: "Reply" }).innerText(), "The figures do not add up");
    assert.match(await attempt.getByRole("group", { name: "Sent" }).innerText(), /Input notes: Three things shipped/);
    assert.equal(await page.getByRole("group", { name: "Brief" }).innerText(), "Mind the holiday");
    await assertAccessible(page);
    await saveScreenshots(page, "run");

    await page.getByRole("button", { name: "Retry" }).click();
    await page.getByRole("log").getByText(`picked up the task of run ${failedRunId}`).waitFor();
  },
);

browserTest("Runs and the Stage count and list the same runs", async ({ copse, page }) => {
  const runs = [];
  for (const week of [1, 2, 3, 4, 5]) runs.push(await startRun(copse, "weekly", `Week ${week}`));
  await startRun(copse, "delivery", "A change");
  await copse.callRpc("WorkflowService/StopRun", { run: runs[0] });
  await waitForRunStatus(copse, runs[2], "RUNNING");
  await copse.callRpc("WorkflowService/PauseRun", { run: runs[1] });

  await page.goto("/stage");
  assert.deepEqual(await getRunCounts(page), ["3 running", "2 queued"]);
  const cards = page.getByRole("article");
  assert.deepEqual(await cards.getByRole("link").allTextContents(), ["Week 2", "A change", "Week 3", "Week 1"]);
  assert.deepEqual(await cards.locator(".tag").allTextContents(), ["Paused", "Running", "Running", "Stopped"]);

  await page.goto("/runs");
  assert.deepEqual(await getRunCounts(page), ["3 running", "2 queued"]);
  assert.deepEqual(await getRunTitles(page, "Runs under way"), ["Week 2", "A change", "Week 3"]);
  assert.deepEqual(await findRows(page, "Runs under way").locator(".tag").allTextContents(), [
    "Paused",
    "Running",
    "Running",
  ]);
  assert.deepEqual(await getRunTitles(page, "History"), ["Week 5", "Week 4", "Week 1"]);
  await saveScreenshots(page, "runs-under-way");

  await page.goto("/runs?status=queued");
  assert.deepEqual(await getRunTitles(page, "Queued"), ["Week 5", "Week 4"]);
});

browserTest("a full page of active runs does not hide the history", async ({ copse, page }) => {
  await copse.callRpc("WorkflowService/UpdateWorkflowSettings", { maxConcurrentCeiling: 64 });
  await saveWorkflow(copse, { ...buildLinearWorkflow("wide", 1), maxConcurrent: 64 });
  await copse.callRpc("WorkflowService/StopRun", { run: await startRun(copse, "wide", "The oldest") });
  await runConcurrently(60, (index) => startRun(copse, "wide", `Task ${index}`));
  await page.goto("/runs");
  assert.equal((await getRunTitles(page, "Runs under way")).length, 60);
  assert.deepEqual(await getRunTitles(page, "History"), ["The oldest"]);
});

browserTest("an unknown run, workflow or status shows an error instead of an empty list", async ({ page }) => {
  for (const [path, expectedError] of [
    ["/run/nothing", /No run has the id "nothing"/],
    ["/stage?run=nothing", /No run has the id "nothing"/],
    ["/runs?workflow=nothing", /"nothing"/],
    ["/runs?status=late", /must be running, queued, done or failed/],
  ]) {
    await page.goto(path);
    await page.getByRole("alert").getByText(expectedError).waitFor();
  }
});

browserTest("a long history is paginated", async ({ t, copse, page }) => {
  // The default exceeds the 2,000 runs that one page searches.
  const RUN_COUNT = Number(process.env.COPSE_HISTORY_RUNS ?? 3000);
  await saveWorkflow(copse, buildLinearWorkflow("bulk", 1));
  await startRun(copse, "bulk", "The oldest");
  await completeNextStep(copse, { text: "Done" });
  await runConcurrently(RUN_COUNT - 2, (index) => startRun(copse, "bulk", `Task ${index}`), 256);
  await startRun(copse, "bulk", "The newest");

  await reportLoadTime(t, page, "/stage");
  assert.deepEqual(await getRunCounts(page), ["2 running", `${(RUN_COUNT - 3).toLocaleString("en")} queued`]);
  await page.goto("about:blank");
  const { ended } = await copse.callRpc("WorkflowService/ResetWorkflow", { workflow: "bulk" });
  assert.equal(1 + ended.stoppedRunIds.length + ended.dequeued, RUN_COUNT);

  await reportLoadTime(t, page, "/stage");
  await reportLoadTime(t, page, "/runs");
  const firstPage = await getRunTitles(page, "History");
  assert.equal(firstPage[0], "The newest");
  await page.getByRole("link", { name: "Older" }).click();
  await page.getByRole("link", { name: "Newest", exact: true }).waitFor();
  const { runs } = await copse.callRpc("WorkflowService/ListRuns", { pageSize: 100 });
  assert.deepEqual(
    [...firstPage, ...(await getRunTitles(page, "History"))],
    runs.map((run) => run.task.title),
  );

  await reportLoadTime(t, page, "/runs?status=done");
  assert.deepEqual(await getRunTitles(page, "History"), ["The oldest"]);

  // With a workflow filter, the matching run is beyond one request's scan limit. The page must say that the search is
  // incomplete.
  await reportLoadTime(t, page, "/runs?workflow=bulk&status=done");
  await page.getByText("Older runs have not been searched yet").waitFor();
});
