import assert from "node:assert/strict";
import { createAgentClient, startHeartbeats } from "./fixtures.js";
import {
  assertAccessible,
  assertMarkupEscaped,
  browserTest,
  HTML_INJECTION,
  reportLoadTime,
  runConcurrently,
  saveScreenshots,
  waitUntil,
} from "./harness.js";

const findConcept = (page, goal) => page.locator("#lineage").getByRole("link", { name: goal });
const waitForConceptState = (page, goal, state) => findConcept(page, goal).getByText(state, { exact: true }).waitFor();
const clickButton = (scope, name) => scope.getByRole("button", { name, exact: true }).click();

/**
 * Creates a root channel in which `editor` assigns a concept to `scout`, and a child channel for that concept, in which
 * `scout` assigns one to `digger`.
 */
async function createReleaseNotesChannels(copse, spec = {}) {
  const [editor, scout, digger] = ["editor", "scout", "digger"].map((id) => createAgentClient(copse, id));
  const root = (await editor("OpenChannel", { goal: "Write the release notes", spec })).channel.id;
  await editor("AddConcept", { channel: root, id: "changes", goal: "List the changes", owner: "scout" });
  await editor("AddConcept", { channel: root, id: "thanks", goal: "Thank the contributors" });
  const child = (await scout("SpawnChannel", { channel: root, concept: "changes" })).channel.id;
  await scout("AddConcept", { channel: child, id: "fixes", goal: "Find the fixes" });
  await scout("AddConcept", { channel: child, id: "features", goal: "Find the features", owner: "digger" });
  return { root, child, editor, scout, digger };
}

browserTest("the lineage shows owners, results, depth and budgets, and updates live", async ({ copse, page }) => {
  await page.goto("/channels");
  await page.getByText("No open channels").waitFor();
  await assertAccessible(page);
  const { root, child, editor, scout, digger } = await createReleaseNotesChannels(copse, {
    maxDepth: 2,
    maxTokens: 5000,
  });
  await page.getByRole("link", { name: "Write the release notes" }).waitFor();
  await assertAccessible(page);
  await saveScreenshots(page, "channels");
  await page.getByRole("link", { name: "Write the release notes" }).click();
  await waitForConceptState(page, "Find the features", "Proposed");

  const doneFields = { status: "CONCEPT_STATUS_DONE", usage: { inputTokens: 1200 } };
  await digger("FinishConcept", { channel: child, concept: "features", result: "A dark theme", ...doneFields });
  await waitForConceptState(page, "Find the features", "Done");
  const nestedConcepts = page.locator("#lineage li", { hasText: "List the changes" }).locator("li");
  assert.match(await nestedConcepts.last().innerText(), /Find the features\s+digger: A dark theme/);
  await page.getByText("2 concepts · depth 1 of 2 · 1,200 tokens").waitFor();
  assert.match(await page.locator("#budgets").innerText(), /Channels\s+2 of 256\s+Tokens\s+1,200 of 5,000/);

  await findConcept(page, "Find the features").click();
  assert.equal(await page.getByRole("group", { name: "Result" }).innerText(), "A dark theme");
  await page.getByRole("log").getByText("features is done: A dark theme").waitFor();
  await assertAccessible(page);

  await scout("FinishConcept", { channel: child, concept: "fixes", ...doneFields });
  await scout("FinishConcept", { channel: child, concept: "root", ...doneFields });
  await editor("FinishConcept", { channel: root, concept: "thanks", ...doneFields });
  await editor("FinishConcept", { channel: root, concept: "root", result: "Published", ...doneFields });
  await waitForConceptState(page, "Write the release notes", "Done");
  await page.goto("/channels");
  await page.getByRole("link", { name: "Closed" }).click();
  await page.getByRole("row", { name: /Write the release notes Published Done/ }).waitFor();
});

browserTest(
  "reclaiming a dead agent's subtree leaves the concepts of live agents unchanged",
  async ({ t, copse, page }) => {
    t.after(startHeartbeats(copse, "editor", "digger", "rescuer"));
    const { root, child, scout } = await createReleaseNotesChannels(copse, { statusCadence: "2s" });
    await page.goto("/channels");
    await page.locator("#reclaimable").getByRole("link", { name: "List the changes" }).click();
    await waitForConceptState(page, "Find the fixes", "Reclaimable");
    await findConcept(page, "List the changes").getByText("presumed dead").waitFor();
    await assertAccessible(page);
    await saveScreenshots(page, "channel");

    await clickButton(page, "Reclaim");
    await page.getByLabel("New owner").fill("rescuer");
    await assertAccessible(page);
    await clickButton(page.getByRole("dialog"), "Reclaim");
    await page.getByText("rescuer has the work now.").waitFor();
    await findConcept(page, "Find the fixes").getByText("rescuer").waitFor();
    await page.locator("#members li", { hasText: "scout" }).getByText("fenced").waitFor();
    assert.equal(await page.locator("#lineage").getByText("Reclaimable").count(), 0);

    const getOwners = async (channel) =>
      (await copse.callRpc("ChannelService/GetChannel", { channel })).channel.concepts.map(({ owner }) => owner);
    assert.deepEqual(await getOwners(root), ["editor", "rescuer", "editor"]);
    assert.deepEqual(await getOwners(child), ["rescuer", "rescuer", "digger"]);
    await assert.rejects(scout("StartConcept", { channel: child, concept: "fixes" }), /reclaimed/);
  },
);

browserTest(
  "abandoning a concept can be retried after an outage, keeps the typed reason and ends the subtree",
  { separateProcesses: true },
  async ({ copse, page }) => {
    const { root, editor } = await createReleaseNotesChannels(copse);
    await page.goto(`/channel/${root}`);
    await findConcept(page, "List the changes").click();
    await page.locator("#chosen").getByText("List the changes").first().waitFor();
    await clickButton(page, "Abandon");
    const dialog = page.getByRole("dialog");
    await dialog.getByLabel("Reason").fill("Out of scope");

    await copse.killService("tree");
    await clickButton(dialog, "Abandon");
    await page.getByRole("alert").getByText("Not confirmed").waitFor();
    await copse.restartService("tree");
    const newConcept = { channel: root, goal: "Proofread it" };
    await waitUntil("the gateway to reach the service", () => editor("AddConcept", newConcept).catch(() => null));
    await page.locator("#lineage").getByText("Proofread it").waitFor();

    await clickButton(page.getByRole("alert"), "Try again");
    await waitForConceptState(page, "List the changes", "Abandoned");
    await waitForConceptState(page, "Find the features", "Abandoned");
    await waitForConceptState(page, "Thank the contributors", "Proposed");
    assert.equal(await page.getByRole("group", { name: "Result" }).innerText(), "Out of scope");

    await copse.killService("tree");
    await page.goto("/channels");
    await page.getByRole("alert").getByText("This page could not be loaded").waitFor();
    await copse.restartService("tree");
    await page.getByRole("link", { name: "Write the release notes" }).waitFor();
  },
);

browserTest("the command shown in the empty state opens a channel", async ({ copse, page }) => {
  await page.goto("/channels");
  const command = await page.getByRole("group", { name: "Command" }).innerText();
  await copse.runCommand(...command.match(/^copse (\w+) (\w+) '(.*)'$/).slice(1));
  await page.getByRole("link", { name: "Write the release notes" }).waitFor();
});

browserTest("HTML in goals, missions, posts and results is escaped", async ({ copse, page }) => {
  const editor = createAgentClient(copse, "editor");
  const channel = (await editor("OpenChannel", { goal: HTML_INJECTION, spec: { mission: HTML_INJECTION } })).channel.id;
  await editor("AddConcept", { channel, id: "part", goal: HTML_INJECTION });
  await editor("PostEvent", { channel, kind: "CHANNEL_EVENT_KIND_LOG", text: HTML_INJECTION });
  await editor("FinishConcept", { channel, concept: "part", status: "CONCEPT_STATUS_DONE", result: HTML_INJECTION });
  for (const path of ["/channels", `/channel/${channel}`, `/channel/${channel}?concept=part`]) {
    await page.goto(path);
    await assertMarkupEscaped(page);
  }
  assert.equal(await page.getByRole("group", { name: "Result" }).innerText(), HTML_INJECTION);
});

browserTest("a channel tree that exceeds one page links to its last concept", async ({ t, copse, page }) => {
  const editor = createAgentClient(copse, "editor");
  const spec = { maxChannels: 1000, maxChildren: 30, statusCadence: "3600s" };
  const root = (await editor("OpenChannel", { goal: "Everything", spec })).channel.id;
  const addChildChannel = async (channel, goal) => {
    const { concept } = await editor("AddConcept", { channel, goal });
    return (await editor("SpawnChannel", { channel, concept: concept.id })).channel.id;
  };
  await runConcurrently(30, async (partIndex) => {
    const channel = await addChildChannel(root, `Part ${partIndex}`);
    for (let pieceIndex = 0; pieceIndex < 30; pieceIndex++)
      await addChildChannel(channel, `Piece ${partIndex}.${pieceIndex}`);
  });
  const lastChannel = await editor("GetLineage", { channel: root, pageSize: 1000 }).then(({ channels }) =>
    channels.at(-1),
  );
  await editor("AddConcept", { channel: lastChannel.id, goal: "The last concept" });

  await reportLoadTime(t, page, `/channel/${root}`);
  assert.equal(await page.locator(".concept").count(), 1 + 30 + 900);
  await page.locator(`a.further[href="/channel/${lastChannel.id}"]`).click();
  await findConcept(page, "The last concept").waitFor();
  await page.getByRole("link", { name: "The whole tree" }).waitFor();
});
