// The Tree view and a bot's page.

import assert from "node:assert/strict";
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

const callTreeService = (copse, method, request) => copse.callRpc(`TreeService/${method}`, request);
const getBot = async (copse, bot) => (await callTreeService(copse, "GetBot", { bot })).bot;
const findButton = (scope, name) => scope.getByRole("button", { name, exact: true });
const findBotLink = (page, name) => page.locator("#outline").getByRole("link", { name, exact: true });
const findBotRow = (page, name) => page.locator(".bot-row", { has: page.getByRole("link", { name, exact: true }) });

/** Creates the tree Chief{Engineering{Backend, Frontend, Tester}, Editor, Budget} and the standalone bot Scout. */
async function seedBots(copse) {
  await callTreeService(copse, "RegisterBot", {
    id: "chief",
    name: "Chief",
    role: "Runs the team and delegates",
    main: true,
  });
  for (const [name, role, parent] of [
    ["Engineering", "Coordinates the product's developers", "chief"],
    ["Backend", "Writes the API and its migrations", "engineering"],
    ["Frontend", "Builds the web app", "engineering"],
    ["Tester", "Runs the tests and reports regressions", "engineering"],
    ["Editor", "Edits articles before they go out", "chief"],
    ["Budget", "Tracks what the team spends", "chief"],
  ]) {
    await callTreeService(copse, "CreateChild", { id: name.toLowerCase(), name, role, parent });
  }
  await callTreeService(copse, "RegisterBot", {
    id: "scout",
    name: "Scout",
    role: "Watches competitors",
    standalone: true,
  });
}

/** Adds a bot that the next tidy merges into Editor. */
async function addDuplicate(copse) {
  await callTreeService(copse, "UpdateSettings", { mergeGraceDays: 0 });
  await callTreeService(copse, "RegisterBot", {
    id: "twin",
    name: "Editor Bot",
    role: (await getBot(copse, "editor")).role,
  });
}

async function submitDialog(page, openLabel, fields, submitLabel = openLabel) {
  await findButton(page, openLabel).click();
  const dialog = page.getByRole("dialog");
  for (const [name, value] of Object.entries(fields)) await dialog.locator(`[name=${name}]`).fill(value);
  await findButton(dialog, submitLabel).click();
  return dialog;
}

browserTest(
  "an empty tree shows instructions, and a bot is created, renamed, moved and removed",
  async ({ copse, page }) => {
    await page.getByText("No bots yet").waitFor();
    await assertAccessible(page);
    await saveScreenshots(page, "tree-empty");
    await seedBots(copse);
    await findBotLink(page, "Scout").waitFor();
    assert.equal(await page.getByText(/^Archived/).count(), 0);

    await submitDialog(page, "New bot", { name: "Cook", role: "Plans the meals", parent: "budget " }, "Create");
    await page.getByText("Created Cook, under Chief › Budget.").waitFor();
    await findBotLink(page, "Cook").click();

    const dialog = await submitDialog(page, "Rename", { name: "editor" });
    await dialog
      .getByRole("alert")
      .getByText(/Not done/)
      .waitFor();
    assert.equal(await dialog.locator("[name=name]").inputValue(), "editor");
    await assertAccessible(page);
    await saveScreenshots(page, "bot-rejected");
    await dialog.locator("[name=name]").fill("Chef");
    await findButton(dialog, "Try again").click();
    await page.getByRole("heading", { name: "Chef", level: 1 }).waitFor();
    assert.equal(await page.getByRole("alert").count(), 0);

    await submitDialog(page, "Move", { parent: "Editor" });
    await page.getByRole("navigation", { name: "Path" }).getByText("Editor").waitFor();
    assert.deepEqual((await getBot(copse, "Chef")).path, ["Chief", "Editor", "Chef"]);

    await submitDialog(page, "Remove", {});
    await page.getByText("The bot was removed.").waitFor();
    assert.equal(await findBotLink(page, "Chef").count(), 0);
    await assert.rejects(getBot(copse, "Chef"));
  },
);

browserTest("a reorganization is undone, and another dismissed", async ({ copse, page }) => {
  await seedBots(copse);
  const notice = page.getByRole("region", { name: "Last reorganization" });
  await callTreeService(copse, "MoveBot", { bot: "tester", parent: "editor" });
  await page.locator("#bot-editor #bot-tester").waitFor();
  await findButton(notice, "Undo").click();
  await page.locator("#bot-engineering #bot-tester").waitFor();
  await notice.waitFor({ state: "detached" });
  assert.equal((await getBot(copse, "tester")).parentId, "engineering");

  await callTreeService(copse, "MoveBot", { bot: "backend", parent: "budget" });
  await findButton(notice, "Dismiss").click();
  await notice.waitFor({ state: "detached" });
  assert.equal((await callTreeService(copse, "ListReorgs")).reorgs[0].dismissed, true);

  await callTreeService(copse, "RemoveBot", { bot: "backend" });
  await page.getByText("History").click();
  await findButton(page.locator("#history"), "Undo").click();
  await page.getByText(/1 change could not be undone:.*Backend/s).waitFor();
});

browserTest("a tidy archives a duplicate, which is then restored", async ({ copse, page }) => {
  await seedBots(copse);
  await addDuplicate(copse);
  await callTreeService(copse, "RecordActivity", { events: [{ botId: "backend", turnStart: { turnId: "1" } }] });
  await callTreeService(copse, "LinkRemote", { handle: "@acme-legal", name: "Legal", role: "Reviews contracts" });
  await findButton(page, "Tidy now").click();
  const archive = page.locator("#archived");
  await archive.getByText("Archived (1)").waitFor();
  assert.equal(await findButton(archive, "Restore").isVisible(), false);
  await archive.getByText("Archived (1)").click();
  await archive.getByText("archived · merged into Editor").waitFor();
  await findBotRow(page, "Backend").getByText("1 open turn").waitFor();
  await findBotRow(page, "Scout").getByText("outside the tree").waitFor();
  assert.equal(await findBotLink(page, "Editor Bot").count(), 0);
  await assertAccessible(page);
  await saveScreenshots(page, "tree");

  await findButton(archive, "Restore").click();
  await findBotLink(page, "Editor Bot").waitFor();
  await archive.waitFor({ state: "detached" });
  assert.equal((await getBot(copse, "twin")).archived, false);
});

browserTest("an archived bot whose name is in use is restored with a new name", async ({ copse, page }) => {
  await seedBots(copse);
  await addDuplicate(copse);
  await callTreeService(copse, "Tidy");
  await callTreeService(copse, "UpdateBot", { bot: "scout", name: "Editor Bot" });
  await page.getByText("Archived (1)").click();
  await findButton(page, "Restore").click();
  await page.getByRole("alert").getByText("open its page").waitFor();
  await page.locator("#archived").getByRole("link").click();
  await submitDialog(page, "Restore", { name: "Night Editor" });
  await page.getByRole("heading", { name: "Night Editor", level: 1 }).waitFor();
  assert.equal((await getBot(copse, "twin")).archived, false);
});

browserTest("a bot's page shows its prompt, usage, grant, connectors and send permissions", async ({ copse, page }) => {
  await seedBots(copse);
  const connectors = { github: true, composio: false };
  await callTreeService(copse, "UpdateBot", {
    bot: "engineering",
    prompt: "Ship small changes.",
    granted: true,
    connectors,
  });
  const usage = { inputTokens: 12_400, outputTokens: 900, costMicros: 250_000 };
  const events = [{ turnStart: {} }, { turnEnd: { usage } }].map((event) => ({ botId: "backend", ...event }));
  await callTreeService(copse, "RecordActivity", { events });
  await page.goto("/bot?id=engineering");
  for (const text of ["Ship small changes.", "<copse-tree>", "12,400", "$0.25", "Shared", "composio · off"]) {
    assert.ok((await page.locator("main").innerText()).includes(text), text);
  }
  const verdicts = await page.locator("#verdicts li").allTextContents();
  assert.equal(verdicts.length, 3);
  assert.match(verdicts[0], /^allowedChief, Backend, Frontend, TesterA parent/);
  assert.match(verdicts[1], /^deniedEditor, BudgetIn one tree/);
  assert.match(verdicts[2], /^deniedScoutNo message leaves/);

  const otherBotInput = page.getByLabel("Check with another bot");
  await otherBotInput.fill("nobody");
  await page.getByText("No bot has this name or id.").waitFor();
  await otherBotInput.fill("@stranger");
  await page.locator("#pair li", { hasText: "@stranger to Engineering" }).getByText("host decides").waitFor();
  await otherBotInput.fill("budget");
  await page.locator("#pair li", { hasText: "Budget to Engineering" }).getByText("The sender is told").waitFor();
  await assertAccessible(page);
  await saveScreenshots(page, "bot");
});

browserTest("HTML in a name, role, id or prompt is escaped", async ({ copse, page }) => {
  await seedBots(copse);
  const textFields = { name: HTML_INJECTION, role: HTML_INJECTION, label: HTML_INJECTION, prompt: HTML_INJECTION };
  await callTreeService(copse, "RegisterBot", {
    id: `../${HTML_INJECTION}`.replaceAll(" ", "/"),
    ...textFields,
    root: true,
  });
  await callTreeService(copse, "UpdateBot", { bot: HTML_INJECTION, memory: [HTML_INJECTION] });
  await callTreeService(copse, "LinkRemote", { handle: "@far", name: HTML_INJECTION, role: HTML_INJECTION });
  await addDuplicate(copse);
  await callTreeService(copse, "Tidy");
  await callTreeService(copse, "UpdateBot", { bot: "twin", name: `${HTML_INJECTION} 2` });
  await callTreeService(copse, "UpdateBot", { bot: "editor", name: `${HTML_INJECTION} 1` });
  await callTreeService(copse, "MoveBot", { bot: "budget", parent: "editor" });
  await page.locator("#bot-editor #bot-budget").waitFor();
  await page.getByText("Archived (1)").click();
  await assertMarkupEscaped(page);
  await page.getByRole("searchbox").fill(HTML_INJECTION);
  await page.getByText("Found 3 bots").waitFor();
  await page.reload();
  await assertMarkupEscaped(page);

  await findBotLink(page, HTML_INJECTION).click();
  await submitDialog(page, "New child", { name: `${HTML_INJECTION} 3`, role: "Plans the meals" }, "Create");
  await page.locator("#notice").getByText(`Created ${HTML_INJECTION} 3`).waitFor();
  await submitDialog(page, "Rename", { name: `${HTML_INJECTION} 3` });
  await page.getByRole("alert").waitFor();
  await assertMarkupEscaped(page);
  assert.equal(await page.title(), `${HTML_INJECTION} · Copse`);
});

browserTest("a live update keeps focus, typed text, open sections and closed branches", async ({ copse, page }) => {
  await seedBots(copse);
  await callTreeService(copse, "MoveBot", { bot: "budget", parent: "editor" });
  await page.getByText("History").click();
  await findButton(page, "Collapse Engineering").press("Enter");
  await findBotRow(page, "Engineering").getByText("3 below").waitFor();
  await callTreeService(copse, "CreateChild", { name: "Designer", role: "Draws the screens", parent: "engineering" });
  await findBotRow(page, "Engineering").getByText("4 below").waitFor();
  assert.equal(await page.locator(":focus").getAttribute("aria-label"), "Expand Engineering");

  await findButton(page, "New bot").click();
  await page.keyboard.type("Half a na");
  await callTreeService(copse, "RemoveBot", { bot: "scout" });
  await page.locator("#bot-scout").waitFor({ state: "detached" });
  await page.keyboard.type("me");
  assert.equal(await page.getByRole("dialog").locator("[name=name]").inputValue(), "Half a name");
  assert.equal(await page.locator("#history").evaluate((history) => history.open), true);

  await page.reload();
  await findButton(page, "Expand Engineering").click();
  await findBotLink(page, "Designer").waitFor();
});

browserTest(
  "each action shows an alert during an outage, and the page recovers",
  { separateProcesses: true },
  async (context) => {
    const { copse, page } = context;
    await seedBots(copse);
    await addDuplicate(copse);
    await callTreeService(copse, "Tidy");
    await page.getByText("Archived (1)").click();
    const botPage = await page.context().newPage();
    await botPage.goto("/bot?id=budget");
    await copse.killService("tree");

    await page.getByRole("alert").getByText("This page is out of date").waitFor();
    await findBotLink(page, "Chief").waitFor();
    const findFailureAlert = (scope) => scope.getByRole("alert").getByText("Not confirmed");
    for (const name of ["Tidy now", "Undo", "Dismiss", "Restore"]) {
      await findButton(page, name).click();
      await findFailureAlert(page).waitFor();
      await findButton(page, "Close the alert").click();
    }
    for (const [openLabel, fields, submitLabel] of [
      ["Rename", { name: "Money" }],
      ["Move", { parent: "Editor" }],
      ["Remove", {}],
      ["New child", { name: "Tax", role: "Files the taxes" }, "Create"],
    ]) {
      const dialog = await submitDialog(botPage, openLabel, fields, submitLabel);
      await findFailureAlert(dialog).waitFor();
      if (!submitLabel) await findButton(dialog, "Cancel").click();
    }
    const outagePage = await page.context().newPage();
    assert.equal((await outagePage.goto("/")).status(), 503);
    await outagePage.getByRole("alert").getByText("This page could not be loaded").waitFor();
    await assertAccessible(outagePage);
    await saveScreenshots(outagePage, "unavailable");

    await copse.restartService("tree");
    await findBotLink(outagePage, "Chief").waitFor();
    await findButton(botPage, "Try again").click();
    await findBotLink(page, "Tax").waitFor();
    await waitUntil("the alerts to close", async () => (await page.getByRole("alert").count()) === 0);
    await botPage.getByRole("dialog").waitFor({ state: "hidden" });
    assert.equal((await getBot(copse, "budget")).name, "Budget");
  },
);

browserTest("a tree of 4,681 bots loads, and every bot is reachable", async ({ t, copse, page }) => {
  await page.goto("about:blank");
  await callTreeService(copse, "RegisterBot", { id: "b0", name: "Bot 0", main: true });
  for (const [firstNumber, count] of [
    [1, 8],
    [9, 64],
    [73, 512],
    [585, 4096],
  ]) {
    await runConcurrently(count, (index) => {
      const botNumber = firstNumber + index;
      const parent = `b${Math.floor((botNumber - 1) / 8)}`;
      return callTreeService(copse, "CreateChild", {
        id: `b${botNumber}`,
        name: `Bot ${botNumber}`,
        role: `duty${botNumber}`,
        parent,
      });
    });
  }
  await reportLoadTime(t, page, "/");
  await page.getByText("4,681 bots").waitFor();
  assert.equal(await page.locator("#tree a").count(), 73);
  assert.equal(await page.getByText("72 below").count(), 64);
  await findButton(page, "Expand Bot 72").click();
  await findButton(page, "Expand Bot 584").click();
  await findBotLink(page, "Bot 4680").waitFor();

  await page.getByRole("searchbox").fill("bot");
  await page.getByText("Found 4,681 bots").waitFor();
  await page.getByRole("link", { name: "Show 100 more" }).click();
  await page.getByRole("link", { name: "Show 200 more" }).waitFor();
  await page.getByRole("searchbox").fill("DUTY4680");
  await page.getByText("Found 1 bot", { exact: true }).waitFor();

  await reportLoadTime(t, page, "/bot?id=b4680");
  await page.locator("#verdicts").getByText("and 4,670 more").waitFor();
});
