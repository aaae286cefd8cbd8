import assert from "node:assert/strict";
import {
  assertAccessible,
  assertMarkupEscaped,
  browserTest,
  HTML_INJECTION,
  runConcurrently,
  saveScreenshots,
} from "./harness.js";

const saveWorkflow = (copse, workflow) => copse.callRpc("WorkflowService/SaveWorkflow", { workflow });
const getWorkflow = async (copse, workflow) =>
  (await copse.callRpc("WorkflowService/GetWorkflow", { workflow })).workflow;
const findWorkflowCard = (page, name) =>
  page.getByRole("article").filter({ has: page.getByRole("link", { name, exact: true }) });

/** Fills the open dialog's `fields`, keyed by label, and clicks the button `submitLabel`. */
async function submitDialog(page, submitLabel, fields = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  await dialog.getByRole("button", { name: submitLabel }).click();
}

browserTest("the list shows a thumbnail of each workflow and updates live", async ({ copse, page }) => {
  await page.goto("/workflows");
  await copse.applyExample("review.yaml");
  await copse.applyExample("pipeline.yaml");
  await findWorkflowCard(page, "Issue to merge").waitFor();
  assert.equal(await findWorkflowCard(page, "Issue to merge").locator(".fc-block").count(), 7);
  assert.equal(await page.locator("#workflows").getByText("factory", { exact: true }).count(), 2);
  await saveScreenshots(page, "workflows");
  await assertAccessible(page);

  for (const id of ["pipeline", "review"]) {
    await page.goto(`/workflow?id=${id}`);
    await page.getByRole("heading", { name: "Workflow", exact: true }).waitFor();
    await saveScreenshots(page, `editor-${id}`);
  }

  await page.goto("/workflows");
  await saveWorkflow(copse, {
    id: HTML_INJECTION,
    description: HTML_INJECTION,
    schedule_label: HTML_INJECTION,
    nodes: [{ id: HTML_INJECTION }],
  });
  await assertMarkupEscaped(page);
  await findWorkflowCard(page, HTML_INJECTION).getByRole("button", { name: "Delete" }).click();
  await submitDialog(page, "Delete");
  await findWorkflowCard(page, HTML_INJECTION).waitFor({ state: "detached" });
});

browserTest("a workflow is created blank or from a template", async ({ copse, page }) => {
  await page.goto("/workflows");
  await page.getByRole("button", { name: "New workflow" }).click();
  await submitDialog(page, "Create", { Name: "DELIVERY" });
  await page.getByRole("alert").getByText("already names the workflow delivery").waitFor();
  await submitDialog(page, "Create", { Name: "Release notes" });
  await page.getByRole("switch", { name: "Edit", checked: true }).waitFor();
  assert.equal((await getWorkflow(copse, "release-notes")).nodes.length, 1);
  await saveScreenshots(page, "editor-new");

  await page.goto("/workflows");
  await page.getByRole("button", { name: "Use template" }).last().click();
  await submitDialog(page, "Create", { Name: "Weekly!" });
  await page.getByRole("heading", { level: 1, name: "Weekly!" }).waitFor();
  const [created, template] = [await getWorkflow(copse, "Weekly!"), await getWorkflow(copse, "weekly")];
  assert.deepEqual([created.nodes, created.triggers, template.version], [template.nodes, [], "1"]);
  await saveScreenshots(page, "editor-weekly");
});

browserTest("a workflow is renamed and its limits are set", async ({ copse, page }) => {
  const original = await getWorkflow(copse, "delivery");
  await page.goto("/workflows");
  await findWorkflowCard(page, "Delivery").getByRole("button", { name: "Rename or set limits" }).click();
  await submitDialog(page, "Save", { Name: "Ship", "Runs at once": "99", "Step timeout": "10" });
  await page.getByRole("alert").getByText("must be from 1 to 8").waitFor();
  await assertAccessible(page);
  await submitDialog(page, "Save", { "Runs at once": "4" });
  await findWorkflowCard(page, "Ship").getByText("4 runs at once · 10 min a step").waitFor();
  const changes = { name: "Ship", maxConcurrent: 4, stepTimeoutMinutes: 10, version: "2" };
  const saved = await getWorkflow(copse, "delivery");
  assert.notEqual(saved.savedBy, "");
  assert.deepEqual(saved, { ...original, ...changes, savedBy: saved.savedBy });
});

browserTest("a workflow is deleted only when that is confirmed, and its template stays", async ({ copse, page }) => {
  await page.goto("/workflows");
  await findWorkflowCard(page, "Delivery").getByRole("button", { name: "Delete" }).click();
  await submitDialog(page, "Cancel");
  assert.equal((await getWorkflow(copse, "delivery")).id, "delivery");
  for (const name of ["Delivery", "Weekly report"]) {
    await findWorkflowCard(page, name).getByRole("button", { name: "Delete" }).click();
    await submitDialog(page, "Delete");
    await findWorkflowCard(page, name).waitFor({ state: "detached" });
  }
  await page.getByRole("heading", { name: "No workflows" }).waitFor();
  assert.equal(await page.getByRole("button", { name: "Use template" }).count(), 2);
  await assert.rejects(getWorkflow(copse, "delivery"));
});

browserTest("a long list is paginated", async ({ copse, page }) => {
  await runConcurrently(30, (index) => saveWorkflow(copse, { id: `flow-${index}`, nodes: [{ id: "only" }] }));
  await page.goto("/workflows");
  assert.equal(await page.locator("#workflows article").count(), 24);
  await page.getByRole("link", { name: "Next page" }).click();
  await findWorkflowCard(page, "Weekly report").waitFor();
  assert.equal(await page.locator("#workflows article").count(), 8);
});

browserTest(
  "each action shows an alert during an outage",
  { separateProcesses: true },
  async ({ copse, page, newPage }) => {
    await page.goto("/workflows");
    await copse.killService("workflow");
    for (const [openLabel, submitLabel, fields] of [
      ["New workflow", "Create", { Name: "Late" }],
      ["Rename or set limits", "Save", { Name: "Late" }],
      ["Delete", "Delete", {}],
    ]) {
      await page.getByRole("button", { name: openLabel }).first().click();
      await submitDialog(page, submitLabel, fields);
      await page.getByRole("dialog").getByText("Not confirmed").waitFor();
      await submitDialog(page, "Cancel");
    }
    await page.reload();
    await page.getByText("This page could not be loaded").waitFor();
    await copse.restartService("workflow");
    await findWorkflowCard(page, "Delivery").waitFor();

    const headers = { "copse-namespace": "default" };
    const chartResponse = await (await newPage()).request.post("/workflow/chart", {
      headers,
      form: { workflow: "{}" },
    });
    assert.equal(chartResponse.status(), 401, "rendering a chart must require authentication");
  },
);
