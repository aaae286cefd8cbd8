import assert from "node:assert/strict";
import {
  buildLinearWorkflow,
  getRun,
  REVIEWED_WORKFLOW,
  saveWorkflow,
  startRun,
  waitForRunStatus,
} from "./fixtures.js";
import {
  assertAccessible,
  assertMarkupEscaped,
  browserTest,
  HTML_INJECTION,
  reportLoadTime,
  saveScreenshots,
  signIn,
  waitUntil,
} from "./harness.js";

const findRunCard = (page, title) => page.getByRole("article").filter({ hasText: title });
const waitForText = (scope, text) => scope.getByText(text, { exact: true }).waitFor();
const clickButton = (scope, name) => scope.getByRole("button", { name }).click();
const waitForStep = (page, name) => page.locator("#focus").getByRole("img", { name }).waitFor();
const waitForLogEntry = (page, text) => page.getByRole("log").getByText(text).waitFor();
const getFocusedRunId = (page) => page.locator("#focus").getAttribute("data-run");

browserTest("a manually entered task runs on a real host and updates live", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  await page.goto("/stage");
  await waitForText(page, "Nothing is running");
  await assertAccessible(page);
  await saveScreenshots(page, "stage-empty");
  await page.evaluate(() => {
    window.isSameDocument = true;
  });

  await clickButton(page, "Assign a task");
  const dialog = page.getByRole("dialog");
  await dialog.getByText("No open cards").waitFor();
  assert.ok(await dialog.getByRole("button", { name: "Assign" }).isDisabled());
  await dialog.getByLabel("Workflow").selectOption("Weekly report");
  await dialog.getByLabel("Title").fill("Week 12");
  await dialog.getByLabel("Brief").fill("Two lines,\nas typed");
  await clickButton(dialog, "Assign");

  await waitForStep(page, /^Researcher: . Running/);
  const run = await getFocusedRunId(page);
  const expectedTask = { id: "", title: "Week 12", brief: "Two lines,\nas typed", params: {} };
  assert.deepEqual((await getRun(copse, run)).task, expectedTask);
  await waitForText(findRunCard(page, "Week 12"), "Researcher");
  await waitForText(page, "1 running");

  await host.sendReply(run, "researcher", "Three things shipped");
  await waitForStep(page, /^Researcher: . Done/);
  await waitForText(findRunCard(page, "Week 12"), "Analyst");
  await findRunCard(page, "Week 12").getByRole("img", { name: "1 of 3 steps finished" }).waitFor();
  await waitForLogEntry(page, "Researcher finished: Three things shipped");
  await assertAccessible(page);

  await host.sendReply(run, "analyst", "Up by a tenth");
  await host.sendReply(run, "writer", "A good week");
  await waitForText(findRunCard(page, "Week 12"), "Done");
  await waitForLogEntry(page, "The run is done.");
  await waitForText(page, "0 running");
  assert.ok(await page.evaluate(() => window.isSameDocument));

  // The Stage shows the last run until another starts.
  await page.goto("/stage");
  assert.equal(await getFocusedRunId(page), run);
  await startRun(copse, "weekly", "Week 13");
  await page.locator("#focus").getByRole("heading", { name: "Week 13" }).waitFor();
  assert.equal(await findRunCard(page, "Week 12").count(), 0);
});

browserTest(
  "the first open card is preselected, and stays selected when another card is added",
  async ({ copse, page }) => {
    const ingestCard = (id, title, status) =>
      copse.callRpc("WorkflowService/IngestCard", { card: { id, title, status } });
    await ingestCard("T-2", "Mend the login page");
    await ingestCard("T-3", "Rename the settings");
    await ingestCard("T-4", "An old card", "closed");
    await page.goto("/stage");
    await clickButton(page, "Assign a task");
    const dialog = page.getByRole("dialog");
    assert.ok(await dialog.getByLabel("Mend the login page").isChecked());
    assert.equal(await dialog.getByLabel("An old card").count(), 0);
    await assertAccessible(page);
    await saveScreenshots(page, "stage-assign");

    await ingestCard("T-1", "A newer card that sorts first");
    await saveWorkflow(copse, buildLinearWorkflow("a-newer-workflow", 1));
    await dialog.getByLabel("A newer card").waitFor();
    await dialog.getByRole("option", { name: "a-newer-workflow" }).waitFor({ state: "attached" });
    await clickButton(dialog, "Assign");
    await findRunCard(page, "Mend the login page").getByText("Delivery").waitFor();
    assert.equal((await getRun(copse, await getFocusedRunId(page))).task.id, "T-2");

    await clickButton(page, "Assign a task");
    await dialog.getByLabel("Workflow").selectOption("Delivery");
    await dialog.getByLabel("went to Delivery").check();
    await clickButton(dialog, "Assign");
    await page.getByText("This task has a run already").waitFor();
    assert.equal((await copse.callRpc("WorkflowService/ListRuns")).runs.length, 1);
  },
);

browserTest("a run is paused, resumed, stopped and retried", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  const run = await startRun(copse, "weekly", "Week 12");
  await page.goto("/stage");
  const runCard = findRunCard(page, "Week 12");
  await waitForStep(page, /^Researcher: . Running/);

  await clickButton(runCard, "Pause");
  await waitForText(runCard, "Paused");
  await host.sendReply(run, "researcher", "Three things shipped");
  await waitForText(runCard, "Analyst: next");
  await waitForStep(page, /^Analyst: . Next/);
  assert.equal((await getRun(copse, run)).nodes[1].attempts, 0);

  // Enter activates the same button, now Resume, because it kept the keyboard focus.
  await page.keyboard.press("Enter");
  await waitForText(runCard, "Running");
  await waitForStep(page, /^Analyst: . Running/);

  await clickButton(runCard, "Stop");
  await waitForText(runCard, "Stopped");
  assert.equal((await getRun(copse, run)).failure.code, "FAILURE_CODE_STOPPED");

  await clickButton(runCard, "Retry");
  await waitForText(runCard, "Running");
  const retryRunId = await getFocusedRunId(page);
  assert.equal((await getRun(copse, retryRunId)).retryOf, run);
  assert.equal(await runCard.count(), 1, "the retry's card must replace the failed run's card");
  await waitForStep(page, /^Researcher: . Done/);
  await host.sendReply(retryRunId, "analyst", "Up by a tenth");
  await host.sendReply(retryRunId, "writer", "A good week");
  await waitForText(runCard, "Done");
});

browserTest("a failed run stays visible, and the next queued run starts", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  const runs = [];
  for (const week of [1, 2, 3, 4, 5]) runs.push(await startRun(copse, "weekly", `Week ${week}`));
  await startRun(copse, "delivery", "Another lane");
  await page.goto("/stage");
  const queue = page.locator("#queue-weekly");
  assert.deepEqual(await queue.getByRole("link").allTextContents(), ["Week 3", "Week 4", "Week 5"]);

  await host.sendFailure(runs[0], "researcher", "The archive is locked");
  await waitForText(findRunCard(page, "Week 1"), "Failed");
  await findRunCard(page, "Week 1")
    .getByText(/^Researcher: .*The archive is locked/s)
    .waitFor();
  await waitForText(findRunCard(page, "Week 3"), "Running");
  await clickButton(queue, "Stop: Week 4");
  await waitForText(page, "1 queued");
  assert.deepEqual(await queue.getByRole("link").allTextContents(), ["Week 5"]);

  await findRunCard(page, "Week 1").click();
  await waitForLogEntry(page, "The run failed at Researcher");
  await waitForStep(page, /^Researcher: . Failed/);
  await assertAccessible(page);
  await saveScreenshots(page, "stage-failed");

  await page.getByLabel("Show the runs of").selectOption("Weekly report");
  await waitForText(page, "2 running");
  assert.equal(await findRunCard(page, "Another lane").count(), 0);
  await clickButton(page, "Reset");
  await clickButton(page.getByRole("dialog"), "Stop all runs");
  await waitForText(page, "Stopped 3 runs.");
  await waitForText(page, "0 running");
  const { runs: remainingRuns } = await copse.callRpc("WorkflowService/ListRuns", { status: "RUN_STATUS_RUNNING" });
  assert.deepEqual(
    remainingRuns.map((run) => run.task.title),
    ["Another lane"],
  );

  // Assigning a task to a workflow outside the filter clears the filter, so that the new run is visible.
  await clickButton(page, "Assign a task");
  await page.getByRole("dialog").getByLabel("Workflow").selectOption("Delivery");
  await page.getByLabel("Title").fill("A second change");
  await page.getByLabel("Title").press("Enter");
  await findRunCard(page, "A second change").waitFor();
  assert.equal(await page.getByLabel("Show the runs of").inputValue(), "");
});

browserTest("the Stage subscribes to the workflow selected in its filter", async ({ copse, page }) => {
  await page.goto("/stage?workflow=weekly");
  const filter = page.getByLabel("Show the runs of");
  await Promise.all([page.waitForRequest("/live?topic=lane&id=delivery"), filter.selectOption("Delivery")]);
  await startRun(copse, "delivery", "A change");
  await findRunCard(page, "A change").waitFor();
});

browserTest(
  "the example pipeline is laid out horizontally on a laptop and vertically on a phone",
  async ({ copse, page }) => {
    await copse.applyExample("pipeline.yaml");
    await startRun(copse, "pipeline", "A change");
    await page.goto("/stage");
    for (const [width, layoutSelector] of [
      [1280, ".fc-across"],
      [390, ".fc-down"],
    ]) {
      await page.setViewportSize({ width, height: 800 });
      await page.locator(layoutSelector).waitFor();
    }
  },
);

browserTest("an approver requests a revision, then approves it", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  await saveWorkflow(copse, REVIEWED_WORKFLOW);
  await startRun(copse, "weekly", "An older run");
  const run = await startRun(copse, "reviewed", "The notice");
  await page.goto("/stage");
  await host.sendReply(run, "draft", "We are closed on Monday");
  await page.locator("#approvals").getByRole("link", { name: "The notice" }).click();
  await page.getByRole("group", { name: "Question" }).getByText("We are closed on Monday").waitFor();
  await assertAccessible(page);

  await clickButton(page, "Send the answer");
  await page.getByRole("alert").getByText("needs decision").waitFor();
  await page.getByLabel("Something else").check();
  await page.getByLabel("Another value for decision").fill("revise");
  await page.getByLabel("Comment").fill("It is Tuesday");
  await saveScreenshots(page, "stage-approval");
  await clickButton(page, "Send the answer");
  await page.getByRole("alert").waitFor({ state: "hidden" });

  await host.sendReply(run, "draft", "We are closed on Tuesday");
  await page.getByRole("group", { name: "Question" }).getByText("We are closed on Tuesday").waitFor();
  assert.equal(await page.getByLabel("Comment").inputValue(), "");
  await page.getByLabel("approve", { exact: true }).check();
  await clickButton(page, "Send the answer");
  await host.sendReply(run, "publish", "Published");
  await waitForRunStatus(copse, run, "DONE");
  await page.locator("#approvals").waitFor({ state: "detached" });

  const { attempts } = await copse.callRpc("WorkflowService/ListAttempts", { run });
  assert.match(attempts.find((attempt) => attempt.nodeId === "draft" && attempt.attempt === 2).text, /It is Tuesday/);
  const approvalOutputs = attempts
    .filter((attempt) => attempt.nodeId === "gate")
    .map((attempt) => attempt.reply.outputs);
  assert.deepEqual(approvalOutputs, [{ decision: "revise" }, { decision: "approve" }]);
});

browserTest("a plain approval is approved or failed", async ({ copse, page }) => {
  await saveWorkflow(copse, { id: "ask", nodes: [{ id: "gate", approval: {} }] });
  for (const [button, status] of [
    ["Approve", "DONE"],
    ["Fail the step", "FAILED"],
  ]) {
    const run = await startRun(copse, "ask", button);
    await page.goto(`/run/${run}`);
    await page.getByRole("button", { name: button, exact: true }).click();
    await waitForRunStatus(copse, run, status);
  }
});

browserTest(
  "on a phone the selected run scrolls into view, and a host token cannot approve it",
  async ({ copse, newPage }) => {
    await saveWorkflow(copse, { id: "ask", nodes: [{ id: "gate", approval: {} }] });
    for (const index of [1, 2, 3, 4, 5]) await startRun(copse, "ask", `Question ${index}`);
    const page = await newPage({ viewport: { width: 390, height: 844 } });
    await signIn(page, await copse.createToken("--kind", "host"));
    await page.goto("/stage");
    await page.locator("#approvals").getByRole("link", { name: "Question 2" }).click();
    await page.getByRole("group", { name: "Question" }).getByText("Question 2").waitFor();
    const { y } = await page.getByText("Only the owner or an approver may answer.").boundingBox();
    assert.ok(y > 0 && y < 844, `the question is outside the viewport, at y = ${y}`);
    assert.equal(await page.getByRole("button", { name: "Approve" }).count(), 0);
  },
);

browserTest("typed text and focus survive updates", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  await saveWorkflow(copse, REVIEWED_WORKFLOW);
  const olderRunId = await startRun(copse, "reviewed", "The older notice");
  const newerRunId = await startRun(copse, "reviewed", "The newer notice");
  await host.sendReply(newerRunId, "draft", "Newer words");
  await page.goto("/stage");
  await page.getByLabel("approve", { exact: true }).check();
  await page.getByLabel("Comment").pressSequentially("Looks ");

  // The Stage would now switch to the older run if the user had not interacted with the newer one.
  await host.sendReply(olderRunId, "draft", "Older words");
  await waitForText(findRunCard(page, "The older notice"), "Needs an answer");
  await page.keyboard.type("right");
  assert.equal(await getFocusedRunId(page), newerRunId);
  assert.equal(await page.getByLabel("Comment").inputValue(), "Looks right");
  assert.ok(await page.getByLabel("approve", { exact: true }).isChecked());

  await clickButton(page, "Assign a task");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Workflow").selectOption("Weekly report");
  await dialog.getByLabel("Title").pressSequentially("Half a ");
  await copse.callRpc("WorkflowService/IngestCard", { card: { id: "T-1", title: "A card" } });
  await saveWorkflow(copse, buildLinearWorkflow("another", 1));
  await dialog.getByLabel("A card").waitFor();
  await dialog.getByRole("option", { name: "another" }).waitFor({ state: "attached" });
  await page.keyboard.type("title\n");
  await findRunCard(page, "Half a title").getByText("Weekly report").waitFor();
});

browserTest("the log auto-scrolls only while it is scrolled to the bottom", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  await saveWorkflow(copse, buildLinearWorkflow("long", 16));
  const run = await startRun(copse, "long", "A long story");
  const completeStep = async (index) => {
    await host.sendReply(run, `s${index}`, `Line ${index}`);
    await waitForLogEntry(page, `s${index + 1} started`);
  };
  const log = page.getByRole("log");
  const getScrollPosition = () =>
    log.evaluate((element) => ({
      top: element.scrollTop,
      distanceToBottom: Math.round(element.scrollHeight - element.scrollTop - element.clientHeight),
    }));
  await page.goto("/stage");
  for (let index = 0; index < 10; index++) await completeStep(index);
  assert.ok((await getScrollPosition()).top > 0);
  assert.equal((await getScrollPosition()).distanceToBottom, 0);

  await log.evaluate((element) => element.scrollTo(0, 30));
  await completeStep(10);
  assert.equal((await getScrollPosition()).top, 30);

  await log.evaluate((element) => element.scrollTo(0, element.scrollHeight));
  await completeStep(11);
  assert.equal((await getScrollPosition()).distanceToBottom, 0);
});

browserTest("HTML in names, tasks, replies and reasons is escaped", async ({ copse, page }) => {
  const host = await copse.startScriptedHost();
  const [draft, gate, publish] = REVIEWED_WORKFLOW.nodes.map((node) => ({
    ...node,
    name: `${node.name} ${HTML_INJECTION}`,
  }));
  const loop = { until: { output: "decision", eq: HTML_INJECTION } };
  await saveWorkflow(copse, {
    ...REVIEWED_WORKFLOW,
    name: HTML_INJECTION,
    maxConcurrent: 1,
    nodes: [{ ...draft, role: HTML_INJECTION }, { ...gate, prompt: HTML_INJECTION }, publish],
    edges: [...REVIEWED_WORKFLOW.edges.slice(0, 2), { source: "gate", target: "draft", loop }],
  });
  await copse.callRpc("WorkflowService/IngestCard", { card: { id: "T-1", title: HTML_INJECTION } });
  const runs = [];
  for (let index = 0; index < 4; index++) runs.push(await startRun(copse, "reviewed", HTML_INJECTION, HTML_INJECTION));
  await host.sendFailure(runs[0], "draft", HTML_INJECTION);
  await host.sendReply(runs[1], "draft", HTML_INJECTION);

  await page.goto("/stage?workflow=reviewed");
  await page.getByRole("radio", { name: HTML_INJECTION, exact: true }).check();
  await waitForLogEntry(page, `Draft ${HTML_INJECTION} finished: ${HTML_INJECTION}`);
  await page.locator(".run-card p.bad").getByText(HTML_INJECTION).waitFor();
  await assertMarkupEscaped(page);
  await clickButton(page, "Send the answer");
  await waitForText(page, "Your answer was sent.");
  assert.equal((await getRun(copse, runs[1])).nodes[1].outputs.decision, HTML_INJECTION);

  for (const path of ["/runs", `/run/${runs[0]}`, `/run/${runs[1]}`]) {
    await page.goto(path);
    await assertMarkupEscaped(page);
  }
});

browserTest(
  "each action shows an alert during an outage, and the Stage recovers",
  { separateProcesses: true },
  async ({ copse, page }) => {
    await saveWorkflow(copse, { id: "ask", nodes: [{ id: "gate", approval: {} }] });
    await startRun(copse, "ask", "A question");
    const stoppedRunId = await startRun(copse, "delivery", "A stopped run");
    await copse.callRpc("WorkflowService/StopRun", { run: stoppedRunId });
    const pausedRunId = await startRun(copse, "weekly", "A paused run");
    await copse.callRpc("WorkflowService/PauseRun", { run: pausedRunId });
    const activeRunId = await startRun(copse, "weekly", "A live run");
    await page.goto("/stage");
    await page.getByRole("button", { name: "Approve" }).waitFor();

    await copse.killService("workflow");
    const alert = page.getByRole("alert");
    await alert.getByText("This page is out of date").waitFor();
    for (const name of [
      "Pause: A live run",
      "Resume: A paused run",
      "Stop: A live run",
      "Retry: A stopped run",
      "Approve",
    ]) {
      await clickButton(alert, "Close the alert");
      await clickButton(page, name);
      await alert.getByText("Not confirmed").waitFor();
    }
    await waitForText(findRunCard(page, "A live run"), "Running");
    await clickButton(alert, "Close the alert");
    await clickButton(page, "Assign a task");
    await page.getByLabel("Title").fill("Typed in the outage");
    await clickButton(page.getByRole("dialog"), /^Assign$/);
    await alert.getByText("Not confirmed").waitFor();

    await copse.restartService("workflow");
    await waitUntil("the gateway to reach the service", () => getRun(copse, activeRunId).catch(() => null));
    await copse.callRpc("WorkflowService/PauseRun", { run: activeRunId });
    await page.locator(`#run-${activeRunId}`).getByText("Paused").waitFor();
    await clickButton(alert, "Try again");
    await page.locator("#queue-ask, article").getByText("Typed in the outage", { exact: true }).waitFor();
    await alert.waitFor({ state: "hidden" });
  },
);

browserTest(
  "a view that fails to load shows an error, and loads when the service restarts",
  { separateProcesses: true },
  async ({ copse, page }) => {
    const run = await startRun(copse, "weekly", "Week 12");
    for (const path of ["/stage", "/runs", `/run/${run}`]) {
      await copse.killService("workflow");
      await page.goto(path);
      await page.getByRole("alert").getByText("This page could not be loaded").waitFor();
      await copse.restartService("workflow");
      await page.getByText("Week 12").first().waitFor();
    }
  },
);

browserTest("a run of 256 steps renders every step and log entry", async ({ t, copse, page }) => {
  await copse.startHost("echo done");
  await saveWorkflow(copse, buildLinearWorkflow("long", 256));
  await waitForRunStatus(copse, await startRun(copse, "long", "A long way"), "DONE");
  await reportLoadTime(t, page, "/stage");
  assert.equal(await page.locator("#focus .fc-node[data-status=done]:visible").count(), 256);
  assert.equal(await page.getByRole("log").locator("p").count(), 2 + 2 * 256 + 1);
  await saveScreenshots(page, "stage-256");
});
