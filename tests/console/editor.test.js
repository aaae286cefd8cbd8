import assert from "node:assert/strict";
import { once } from "node:events";
import { startRun } from "./fixtures.js";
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

const LINEAR_WORKFLOW = {
  id: "line",
  nodes: [{ id: "write" }, { id: "review", outputs: [{ name: "verdict" }] }, { id: "ship" }],
  edges: [
    { source: "write", target: "review" },
    { source: "review", target: "ship" },
  ],
};

const saveWorkflow = async (copse, workflow, headers) =>
  (await copse.callRpc("WorkflowService/SaveWorkflow", { workflow }, headers)).workflow;
const getWorkflow = async (copse, workflow) =>
  (await copse.callRpc("WorkflowService/GetWorkflow", { workflow })).workflow;
const waitForVersion = (copse, id, version) =>
  waitUntil(`version ${version} of ${id}`, async () => {
    const workflow = await getWorkflow(copse, id).catch(() => null);
    return workflow?.version === String(version) && workflow;
  });

const findNode = (page, id) => page.locator(`.fc-node[data-id="${id}"]`);
const findField = (page, name) => page.locator(`#inspector [name="${name}"]`);
const clickButton = (page, name) => page.locator("main").getByRole("button", { name, exact: true }).click();
const waitForSaveState = (page, text) => page.locator("#state").getByText(text, { exact: true }).waitFor();
const getNodePosition = (page, id) => findNode(page, id).evaluate(({ dataset }) => ({ x: +dataset.x, y: +dataset.y }));

async function openEditor(page, id) {
  await page.goto(`/workflow?id=${id}`);
  await page.getByRole("switch", { name: "Edit" }).check();
}

async function saveDraft(page) {
  await clickButton(page, "Save");
  await waitForSaveState(page, "Saved");
}

async function getCenter(locator) {
  const box = await waitUntil("the element to have a bounding box", () => locator.boundingBox());
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
}

async function dragBetween(page, from, to) {
  await page.mouse.move(from.x, from.y);
  await page.mouse.down();
  await page.mouse.move(to.x, to.y, { steps: 4 });
  await page.mouse.up();
}

async function dragNode(page, id, dx, dy) {
  const from = await getCenter(findNode(page, id).locator(".fc-card"));
  await dragBetween(page, from, { x: from.x + dx, y: from.y + dy });
}

async function addEdge(page, source, target, kind) {
  await findNode(page, source).click();
  await page.getByLabel("Connect to").selectOption({ label: target });
  await clickButton(page, "Add edge");
  await findField(page, "kind").selectOption(kind);
}

browserTest(
  "a node can be moved only in edit mode, and its position persists after a reload",
  async ({ copse, page }) => {
    await saveWorkflow(copse, LINEAR_WORKFLOW);
    await page.goto("/workflow?id=line");
    const [reviewPosition, shipPosition] = [await getNodePosition(page, "review"), await getNodePosition(page, "ship")];
    await dragNode(page, "review", 30, 120);
    await findNode(page, "review").press("ArrowDown");
    await findNode(page, "review").press("Delete");
    await findNode(page, "review").click();
    assert.equal(await findField(page, "prompt").isEditable(), false);
    assert.deepEqual(await getNodePosition(page, "review"), reviewPosition);
    await waitForSaveState(page, "Saved");

    await openEditor(page, "line");
    const scale = await findNode(page, "review").evaluate((shape) => shape.getScreenCTM().a);
    await dragNode(page, "review", 30 * scale, 120 * scale);
    await waitForVersion(copse, "line", 2);
    await waitForSaveState(page, "Saved");
    await findNode(page, "ship").press("Shift+ArrowUp");
    await waitForVersion(copse, "line", 3);
    await waitForSaveState(page, "Saved");
    assert.equal(await page.evaluate(() => document.activeElement.dataset.id), "ship");

    await page.reload();
    assert.deepEqual(await getNodePosition(page, "review"), { x: reviewPosition.x + 30, y: reviewPosition.y + 120 });
    assert.deepEqual(await getNodePosition(page, "ship"), { x: shipPosition.x, y: shipPosition.y - 40 });
    assert.deepEqual(await getNodePosition(page, "write"), { x: 0, y: 0 });
  },
);

browserTest("the first change to a factory template saves a copy", async ({ copse, page }) => {
  const template = await getWorkflow(copse, "delivery");
  await openEditor(page, "delivery");
  await saveScreenshots(page, "editor-delivery");
  await dragNode(page, "planner", 0, -90);
  await page.getByRole("heading", { name: "Delivery copy" }).waitFor();
  await waitForSaveState(page, "Saved");
  await findNode(page, "coder").click();
  await findField(page, "role").fill("Codes");
  await saveDraft(page);

  await page.reload();
  assert.ok((await getNodePosition(page, "planner")).y < 60);
  assert.equal((await getWorkflow(copse, "delivery-copy")).nodes[2].role, "Codes");
  assert.deepEqual(await getWorkflow(copse, "delivery"), template);

  await openEditor(page, "delivery");
  await findField(page, "schedule_label").fill("Mondays");
  await saveDraft(page);
  assert.equal((await getWorkflow(copse, "Delivery copy 2")).scheduleLabel, "Mondays");
});

browserTest("a condition, a loop and a recovery edge are added and removed", async ({ copse, page }) => {
  await saveWorkflow(copse, LINEAR_WORKFLOW);
  await openEditor(page, "line");
  await findNode(page, "review").click();
  await clickButton(page, "To ship");
  await findField(page, "kind").selectOption("when");
  await page.getByLabel("If output").fill("verdict");
  await findField(page, "when.eq").fill("good");
  await findNode(page, "review").click();
  await clickButton(page, "Add approval");
  await findField(page, "id").fill("ask");
  await clickButton(page, "From review");
  await findField(page, "kind").selectOption("otherwise");
  await addEdge(page, "review", "write", "loop");
  await page.getByLabel("Until output").fill("verdict");
  await findField(page, "loop.until.eq").fill("good");
  await page.getByLabel("Most passes").fill("4");
  await page.locator(".fc-label", { hasText: "until verdict = good · max 4, then continue" }).waitFor();
  await page.getByText("until good, else continue", { exact: true }).waitFor();

  await findNode(page, "ship").click();
  await dragBetween(
    page,
    await getCenter(findNode(page, "ship").locator(".fc-port")),
    await getCenter(findNode(page, "write")),
  );
  await findField(page, "kind").selectOption("on_fail");
  await page.getByLabel("Most recoveries").fill("2");
  assert.equal((await getWorkflow(copse, "line")).version, "1");
  await saveDraft(page);
  assert.deepEqual((await getWorkflow(copse, "line")).edges, [
    { source: "write", target: "review" },
    { source: "review", target: "ship", when: { output: "verdict", eq: "good", otherwise: false } },
    { source: "review", target: "ask", when: { output: "", eq: "", otherwise: true } },
    { source: "review", target: "write", loop: { max: 4, until: { output: "verdict", eq: "good" } } },
    { source: "ship", target: "write", onFail: { max: 2 } },
  ]);
  await page.locator(".fc-label.fc-loop").click();
  assert.equal(await page.locator(".fc-legend li").count(), 4);
  await saveScreenshots(page, "editor-edges");
  await assertAccessible(page);

  await clickButton(page, "Remove edge");
  await findNode(page, "ship").press("Delete");
  await saveDraft(page);
  const { nodes, edges } = await getWorkflow(copse, "line");
  assert.deepEqual([nodes.map(({ id }) => id), edges.length], [["write", "review", "ask"], 2]);
});

browserTest("a loop's fail_at_max stays unset, false or true until it is changed", async ({ copse, page }) => {
  const loop = { max: 2, until: { output: "verdict", eq: "good" } };
  await saveWorkflow(copse, {
    ...LINEAR_WORKFLOW,
    edges: [...LINEAR_WORKFLOW.edges, { source: "review", target: "write", loop }],
  });
  await openEditor(page, "line");
  const label = page.locator(".fc-label.fc-loop");
  for (const [option, failAtMax, action] of [
    ["Continue", false, "continue"],
    ["Fail the run", true, "fail"],
    ["Default", undefined, "fail"],
  ]) {
    await label.click();
    await findField(page, "loop.fail_at_max").selectOption(option);
    await saveDraft(page);

    await openEditor(page, "line");
    await findField(page, "description").fill(option);
    await saveDraft(page);
    assert.equal((await getWorkflow(copse, "line")).edges.at(-1).loop.failAtMax, failAtMax);
    assert.match(await label.locator("title").textContent(), new RegExp(`max 2, then ${action}$`));
  }
  await label.click();
  await saveScreenshots(page, "editor-loop");
});

browserTest("every field of a node can be set, and an edit preserves the other fields", async ({ copse, page }) => {
  await copse.applyExample("pipeline.yaml");
  await copse.callRpc("TreeService/RegisterBot", { id: "coder", name: "Coder" });
  const detailedWorkflow = {
    ...(await getWorkflow(copse, "pipeline")),
    triggers: ["a, b"],
    scheduleLabel: "Daily",
    maxConcurrent: 5,
  };
  Object.assign(detailedWorkflow.nodes[1], {
    prompt: "\nOne\r\ntwo ",
    earlyEndGuidance: false,
    position: { x: 200.5, y: 120 },
  });
  const original = await saveWorkflow(copse, detailedWorkflow);
  await openEditor(page, "pipeline");
  await findNode(page, "claim").click();
  await findNode(page, "code").click();
  await saveScreenshots(page, "editor-node");
  await assertAccessible(page);
  const textFields = {
    id: "build",
    name: "Build",
    role: "Builds",
    prompt: "Build\nit",
    model: "large",
    bot_id: "coder",
  };
  for (const [name, text] of Object.entries({
    ...textFields,
    tools: "github, slack",
    "position.x": "400",
    "position.y": "128",
  })) {
    await findField(page, name).fill(text);
  }
  await findField(page, "fail_once").uncheck();
  await findField(page, "early_end_guidance").selectOption("On");
  await findField(page, "inputs[1].required").uncheck();
  await page.getByRole("button", { name: "Remove input" }).first().click();
  await clickButton(page, "Add output");
  await page.keyboard.type("notes");
  await saveDraft(page);

  const expected = JSON.parse(JSON.stringify({ ...original, version: "3" }).replaceAll('"code"', '"build"'));
  Object.assign(expected.nodes[2], {
    name: "Build",
    role: "Builds",
    prompt: "Build\nit",
    model: "large",
    botId: "coder",
    tools: ["github", "slack"],
    position: { x: 400, y: 128 },
    failOnce: false,
    earlyEndGuidance: true,
    inputs: [{ name: "branch", required: false }],
    outputs: ["change", "notes"].map((name) => ({ name, choices: [] })),
  });
  assert.deepEqual(await getWorkflow(copse, "pipeline"), expected);
});

browserTest("a rejected save shows each validation error at its node and keeps the draft", async ({ copse, page }) => {
  await saveWorkflow(copse, LINEAR_WORKFLOW);
  await openEditor(page, "line");
  await findNode(page, "write").click();
  await findField(page, "prompt").fill("Hours of work");
  await addEdge(page, "review", "write", "loop");
  await page.getByLabel("Most passes").fill("many");
  await clickButton(page, "Save");
  await page.locator('[name="loop.max"][aria-invalid]').waitFor();

  await page.getByLabel("Most passes").fill("99");
  await findNode(page, "ship").click();
  await findField(page, "bot_id").fill("@far");
  await findNode(page, "write").click();
  await clickButton(page, "Save");
  await page.locator("#inspector").getByText("only a local bot can be a node").waitFor();
  assert.equal(await page.evaluate(() => document.activeElement.name), "bot_id");
  const invalidNodeIds = await page
    .locator(".fc-node.is-faulty")
    .evaluateAll((shapes) => shapes.map((shape) => shape.dataset.id));
  assert.deepEqual(invalidNodeIds, ["review", "ship"]);
  await waitForSaveState(page, "Unsaved changes");
  assert.equal((await getWorkflow(copse, "line")).version, "1");
  await saveScreenshots(page, "editor-rejected");
  await assertAccessible(page);

  await findField(page, "bot_id").fill("");
  await clickButton(page, "review → write");
  await page.locator("#inspector").getByText("is 99, and must be from 1 to 8").waitFor();
  await page.getByLabel("Most passes").fill("2");
  await page.getByRole("button", { name: "Try again" }).click();
  await waitForSaveState(page, "Saved");
  await page.locator("#alert").waitFor({ state: "hidden" });
  const { nodes, edges } = await getWorkflow(copse, "line");
  assert.deepEqual([nodes[0].prompt, edges[2].loop.max], ["Hours of work", 2]);
});

browserTest(
  "another client's save is loaded, or reported as a conflict if the draft has changes",
  async ({ copse, page }) => {
    const saveFromOtherClient = (role) =>
      saveWorkflow(copse, { ...LINEAR_WORKFLOW, nodes: LINEAR_WORKFLOW.nodes.map((node) => ({ ...node, role })) });
    const conflict = page.getByRole("region", { name: "Conflict" });
    await saveWorkflow(copse, LINEAR_WORKFLOW);
    await openEditor(page, "line");
    await findField(page, "description").focus();
    await saveFromOtherClient("First");
    await findNode(page, "ship").getByText("First", { exact: true }).waitFor();
    assert.equal(await page.evaluate(() => document.activeElement.name), "description");

    await findNode(page, "write").click();
    await findField(page, "prompt").fill("Mine");
    const secondVersion = await saveFromOtherClient("Second");
    await conflict.waitFor();
    await clickButton(page, "Save");
    await page.locator("#alert").getByText("is at version 3, not 2").waitFor();
    await waitForSaveState(page, "Unsaved changes");
    assert.equal(await findField(page, "prompt").inputValue(), "Mine");
    await saveScreenshots(page, "editor-conflict");
    await clickButton(page, "Save mine as a copy");
    await page.getByRole("heading", { name: "line copy" }).waitFor();
    assert.equal((await getWorkflow(copse, "line-copy")).nodes[0].prompt, "Mine");
    assert.deepEqual(await getWorkflow(copse, "line"), secondVersion);

    await openEditor(page, "line");
    await findNode(page, "write").click();
    await findField(page, "role").fill("Mine");
    await saveFromOtherClient("Third");
    page.once("dialog", (dialog) => dialog.accept());
    await clickButton(page, "Discard mine, and show theirs");
    await waitForSaveState(page, "Saved");
    assert.equal(await findField(page, "role").inputValue(), "Third");
  },
);

browserTest(
  "the editor refetches after a save or a failed load, but not when a run starts",
  async ({ copse, page }) => {
    await saveWorkflow(copse, LINEAR_WORKFLOW);
    let fetchCount = 0;
    page.on("request", (request) => {
      if (request.resourceType() === "fetch" && request.url().endsWith("/workflow?id=line")) fetchCount++;
    });
    await page.goto("/workflow?id=line");
    await waitUntil("the refetch after the event stream opens", () => fetchCount === 1);

    // Once the Stage shows a run, the editor has had enough time to receive the same event.
    const stagePage = await page.context().newPage();
    await stagePage.goto("/stage");
    for (const title of ["First", "Second", "Third"]) {
      await startRun(copse, "line", title);
      await stagePage.getByRole("link", { name: title }).waitFor();
    }
    assert.equal(fetchCount, 1);

    await page.route("/workflow?id=line", (route) => route.abort(), { times: 1 });
    await copse.callRpc("WorkflowService/UpdateWorkflow", { workflow: "line", name: "Renamed" });
    await page.getByRole("alert").getByText("This page is out of date").waitFor();
    await page.getByRole("heading", { name: "Renamed", level: 1 }).waitFor();
  },
);

browserTest("a draft survives a sign-out, and the unload prompt appears only once", async ({ copse, page }) => {
  await saveWorkflow(copse, LINEAR_WORKFLOW);
  await openEditor(page, "line");
  await findField(page, "description").fill("Worth keeping");
  let dialogCount = 0;
  page.on("dialog", (dialog) => {
    dialogCount++;
    dialog.dismiss();
  });
  await page.context().clearCookies();
  for (const _ of ["first", "second"]) {
    await Promise.all([page.waitForResponse("/workflow/save"), clickButton(page, "Save")]);
    await page.getByRole("alert").getByText("you are signed out").waitFor();
    await waitForSaveState(page, "Unsaved changes");
  }
  await signIn(await page.context().newPage(), copse.ownerToken);
  await saveDraft(page);
  assert.equal(dialogCount, 1);
  assert.equal((await getWorkflow(copse, "line")).description, "Worth keeping");
});

browserTest("text typed during a save remains unsaved", async ({ copse, page }) => {
  await saveWorkflow(copse, LINEAR_WORKFLOW);
  await openEditor(page, "line");
  const releaseSignal = new EventTarget();
  const released = once(releaseSignal, "open");
  await page.route("**/workflow/save", (route) => released.then(() => route.continue()));
  await findField(page, "description").fill("One");
  await clickButton(page, "Save");
  await waitForSaveState(page, "Saving…");
  await findField(page, "description").fill("One, two");
  releaseSignal.dispatchEvent(new Event("open"));
  await waitForSaveState(page, "Unsaved changes");
  assert.equal((await getWorkflow(copse, "line")).description, "One");
  await saveDraft(page);
  assert.equal((await getWorkflow(copse, "line")).description, "One, two");
});

browserTest(
  "a move, an edit and a copy preserve the workflow's authors, which limit its connectors",
  async ({ copse, page }) => {
    await copse.callRpc("TreeService/RegisterBot", { id: "chief", name: "Chief", main: true });
    const { authors } = await saveWorkflow(copse, LINEAR_WORKFLOW, { "copse-caller": "chief" });
    assert.equal(authors[0].id, "chief");
    await openEditor(page, "line");
    await page.locator("#save-hint").getByText("Written by “chief”").waitFor();
    await findNode(page, "ship").press("ArrowDown");
    assert.equal((await waitForVersion(copse, "line", 2)).authoredBy, "chief");

    await findNode(page, "ship").click();
    await findField(page, "prompt").fill("Ship it today.");
    await saveDraft(page);
    const editedWorkflow = await getWorkflow(copse, "line");
    assert.deepEqual(editedWorkflow.authors, authors);

    await findField(page, "prompt").fill("Ship it tomorrow.");
    await saveWorkflow(copse, { ...editedWorkflow, description: "Changed elsewhere" });
    await clickButton(page, "Save mine as a copy");
    assert.deepEqual((await waitForVersion(copse, "line-copy", 1)).authors, authors);
  },
);

browserTest("HTML is escaped in the editor and its chart", async ({ copse, page }) => {
  const [id, eq] = [HTML_INJECTION, HTML_INJECTION];
  await saveWorkflow(copse, {
    id,
    description: HTML_INJECTION,
    nodes: [{ id, role: HTML_INJECTION, prompt: HTML_INJECTION, outputs: [{ name: "v" }] }, { id: "next" }],
    edges: [{ source: id, target: "next", when: { output: "v", eq } }],
  });
  await openEditor(page, encodeURIComponent(id));
  await assertMarkupEscaped(page);
  await page.getByRole("button", { name: `${HTML_INJECTION}: ${HTML_INJECTION}`, exact: true }).click();
  assert.equal(await findField(page, "prompt").inputValue(), HTML_INJECTION);
  await findField(page, "name").fill("<i>a</i>&lt;");
  await page.locator(".fc-name").getByText("<i>a</i>&lt;").waitFor();
  await findField(page, "name").fill("");
  await findField(page, "outputs[0].name").fill(HTML_INJECTION);
  await clickButton(page, "Save");
  await page.locator("#validation-errors").getByRole("button", { name: HTML_INJECTION, exact: true }).waitFor();
  await assertMarkupEscaped(page);
});

browserTest(
  "a save during an outage shows an alert and succeeds on retry",
  { separateProcesses: true },
  async ({ copse, page }) => {
    await saveWorkflow(copse, LINEAR_WORKFLOW);
    await openEditor(page, "line");
    await copse.killService("workflow");
    await dragNode(page, "ship", 0, 100);
    await page.locator("#alert").getByText("Not confirmed").waitFor();
    await waitForSaveState(page, "Unsaved changes");
    await findField(page, "description").fill("Typed meanwhile");

    await copse.restartService("workflow");
    await page.locator(".is-loose").first().waitFor({ state: "detached" });
    await page.getByRole("button", { name: "Try again" }).click();
    await waitForSaveState(page, "Saved");
    await page.locator("#alert").waitFor({ state: "hidden" });
    const { description, nodes } = await getWorkflow(copse, "line");
    assert.ok(description === "Typed meanwhile" && nodes[2].position.y > 50);
  },
);

browserTest("a graph of 256 nodes opens, and can be edited", async ({ t, copse, page }) => {
  const nodes = Array.from({ length: 256 }, (_, index) => ({ id: `n${index}`, prompt: "Do it well. ".repeat(80) }));
  const edges = nodes.slice(8).flatMap(({ id }, index) => {
    const rank = index - (index % 8);
    return [0, 1, 3, 5].map((offset) => ({ source: `n${rank + ((index + offset) % 8)}`, target: id }));
  });
  for (let rank = 8; rank < 256; rank += 8) edges.push({ source: `n${rank}`, target: `n${rank - 8}`, on_fail: {} });
  await saveWorkflow(copse, { id: "big", nodes, edges });
  await reportLoadTime(t, page, "/workflow?id=big");
  assert.deepEqual([await page.locator(".fc-node").count(), await page.locator(".fc-edge").count()], [256, 1023]);
  await page.getByRole("switch", { name: "Edit" }).check();
  await findNode(page, "n255").press("Enter");
  await findField(page, "role").fill("The last");
  await saveDraft(page);
  await findNode(page, "n255").click();
  await saveScreenshots(page, "editor-big");
  assert.equal((await getWorkflow(copse, "big")).nodes[255].role, "The last");
});

browserTest("a save keeps every field that the inspector does not show", async ({ copse, page }) => {
  await copse.callRpc("TreeService/RegisterBot", { id: "chief", name: "Chief", main: true });
  const schema = { type: "array", maxItems: 3, items: { type: "string", minLength: 1 } };
  await saveWorkflow(copse, LINEAR_WORKFLOW);
  const original = await saveWorkflow(copse, {
    id: "audit",
    params: [{ name: "repo", default: "", description: "The repository" }],
    outputs: ["findings"],
    budget: { maxCostMicros: "5000000" },
    schedule: { cron: "0 9 29 2 *", timeZone: "Europe/Paris", task: { title: "Audit", params: { repo: "app" } } },
    nodes: [
      { id: "list", command: "ls", outputs: [{ name: "stdout" }] },
      {
        id: "review",
        forEach: { input: "stdout" },
        agent: "codex",
        permissions: "PERMISSIONS_READ_ONLY",
        retry: { maxAttempts: 3, initialDelay: "10s" },
        runsOn: ["gpu"],
        outputs: [{ name: "findings", schema }],
      },
      { id: "fix", workflow: "line" },
      { id: "ci", wait: { signal: "ci", timeout: "7200s" }, outputs: [{ name: "status", choices: ["green", "red"] }] },
      { id: "report", assignee: "chief" },
    ],
    edges: [{ source: "list", target: "review" }],
  });
  await openEditor(page, "audit");
  assert.equal(await findNode(page, "fix").locator("title").textContent(), "fix: Runs the workflow line");
  await findNode(page, "review").click();
  await findField(page, "name").fill("Review");
  await saveDraft(page);
  original.nodes[1].name = "Review";
  assert.deepEqual(await getWorkflow(copse, "audit"), { ...original, version: "2" });
});
