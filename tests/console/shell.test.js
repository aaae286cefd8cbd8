// Behavior shared by all views: sign-in, namespaces, actions and DOM patching.

import assert from "node:assert/strict";
import { assertAccessible, browserTest, saveScreenshots, signIn, waitUntil } from "./harness.js";

const findButton = (scope, name) => scope.getByRole("button", { name, exact: true });

async function createBot(page, name) {
  await findButton(page, "New bot").click();
  await page.locator("#create [name=name]").fill(name);
  await page.locator("#create [name=role]").fill(`duty${name}`);
  await findButton(page, "Create").click();
}

async function listBotNames(copse, token, namespace) {
  const headers = { authorization: `Bearer ${token}`, "copse-namespace": namespace };
  return (await copse.callRpc("TreeService/ListBots", {}, headers)).bots.map((bot) => bot.name);
}

browserTest(
  "sign-in redirects to the requested page, and sign-out to the form",
  { signedIn: false },
  async (context) => {
    const { copse, page } = context;
    await copse.callRpc("TreeService/RegisterBot", { id: "chief", name: "Chief", main: true });
    await page.goto("/bot?id=chief");
    await page.getByLabel("Token").fill("a guess");
    await findButton(page, "Sign in").click();
    await page.getByRole("alert").getByText("is not a Copse token").waitFor();
    await assertAccessible(page);
    await saveScreenshots(page, "sign-in");

    await page.getByLabel("Token").fill(` Bearer ${copse.ownerToken} `);
    await findButton(page, "Sign in").click();
    await page.getByRole("heading", { name: "Chief", level: 1 }).waitFor();
    assert.equal(await page.evaluate(() => document.cookie), "");
    assert.equal(await page.getByRole("button", { name: /Namespace/ }).count(), 0);

    await findButton(page, "Sign out").click();
    await page.getByLabel("Token").waitFor();
    assert.deepEqual(await page.context().cookies(), []);
  },
);

browserTest(
  "an open page redirects to sign-in when its token expires",
  { signedIn: false },
  async ({ copse, page }) => {
    const token = await copse.createToken("--kind", "owner", "--ttl", "10s");
    const name = `copse-${new URL(copse.url).port}`;
    await page.context().addCookies([{ name, value: token, url: copse.url }]);
    await page.goto("/?q=editor");
    await page.getByText("Your token has expired").waitFor();
    await page.getByLabel("Token").fill(copse.ownerToken);
    await findButton(page, "Sign in").click();
    await page.waitForURL("/?q=editor");
  },
);

browserTest("no sign-in is required when authentication is disabled", { auth: false }, async ({ page }) => {
  await page.goto("/");
  await createBot(page, "Cook");
  await page.getByRole("link", { name: "Cook" }).waitFor();
  assert.equal(await findButton(page, "Sign out").count(), 0);
});

browserTest("two tabs on two namespaces each write to their own", { signedIn: false }, async ({ copse, page }) => {
  const token = await copse.createToken("--kind", "owner", "--all-namespaces");
  await signIn(page, token);
  const otherTab = await page.context().newPage();
  await otherTab.goto("/");
  await otherTab.getByRole("button", { name: /Namespace/ }).click();
  await otherTab.getByRole("textbox", { name: "Namespace" }).fill("acme");
  await findButton(otherTab, "Switch").click();
  await otherTab.waitForURL("/@acme/");

  await createBot(page, "Home");
  await createBot(otherTab, "Away");
  await page.getByRole("link", { name: "Home" }).waitFor();
  await otherTab.getByRole("link", { name: "Away" }).click();
  await otherTab.waitForURL(/\/@acme\/bot\?/);
  assert.deepEqual(await listBotNames(copse, token, "default"), ["Root", "Home"]);
  assert.deepEqual(await listBotNames(copse, token, "acme"), ["Root", "Away"]);

  await otherTab.getByRole("button", { name: /Namespace/ }).click();
  await assertAccessible(otherTab);
  await saveScreenshots(otherTab, "namespaces");
  await otherTab.getByRole("link", { name: "default" }).click();
  await otherTab.getByRole("link", { name: "Home" }).waitFor();
});

browserTest("a tab does not write to the namespace of a token from another tab", async ({ copse, page }) => {
  const token = await copse.createToken("--kind", "owner", "--namespace", "acme");
  const otherTab = await page.context().newPage();
  await otherTab.goto("/sign-in");
  await otherTab.getByLabel("Token").fill(token);
  await findButton(otherTab, "Sign in").click();
  await otherTab.getByText("No bots yet").waitFor();

  await createBot(page, "Stray");
  await page.getByRole("alert").getByText("Not done").waitFor();
  assert.deepEqual(await listBotNames(copse, token, "acme"), []);
});

browserTest("retrying an action whose response was lost applies it once", async ({ copse, page }) => {
  await copse.callRpc("TreeService/RegisterBot", { id: "chief", name: "Chief", main: true });
  await page.goto("/bot?id=chief");
  const dropResponse = async (route) => {
    await route.fetch();
    await route.abort();
  };
  await page.route("/bot/create", dropResponse, { times: 1 });
  await findButton(page, "New child").click();
  await page.locator("#create [name=name]").fill("Cook");
  await page.locator("#create [name=role]").fill("Plans the meals");
  await findButton(page, "Create").click();
  await page.getByRole("alert").getByText("Not confirmed").waitFor();
  await page.locator("#children").getByText("Cook").waitFor();
  await findButton(page, "Try again").click();
  // If the retry did not reuse the idempotency key, it would fail because the role already exists.
  await page.getByText("Created Cook, under Chief.").waitFor();
});

browserTest("retrying a corrected form uses the original submit button", { auth: false }, async ({ page }) => {
  await page.goto("/");
  await findButton(page, "New bot").click();
  await findButton(page, "Create").evaluate((submitter) => Object.assign(submitter, { name: "choice", value: "yes" }));
  await page.locator("#create [name=name]").fill("x".repeat(61));
  await page.locator("#create [name=role]").fill("Plans the meals");
  await findButton(page, "Create").click();
  await page.locator("[name=name][aria-invalid=true]").fill("Cook");
  const [request] = await Promise.all([page.waitForRequest("/bot/create"), findButton(page, "Try again").click()]);
  assert.deepEqual(request.postDataJSON(), { name: "Cook", role: "Plans the meals", parent: "", choice: "yes" });
  await page.getByRole("link", { name: "Cook" }).waitFor();
});

browserTest("an unresponsive or stopped gateway causes an alert, and the page recovers", async ({ copse, page }) => {
  copse.suspendService("gateway");
  await createBot(page, "Cook");
  await page.getByRole("alert").getByText("Not confirmed: Copse did not answer in 10 seconds").waitFor();
  await copse.killService("gateway");
  await findButton(page, "Cancel").click();
  await page.getByRole("alert").getByText("This page is out of date").waitFor();

  await copse.restartService("gateway");
  await copse.callRpc("TreeService/RegisterBot", { name: "Chief", main: true });
  await page.getByRole("link", { name: "Chief" }).waitFor();
  await waitUntil("the alert to close", async () => (await page.getByRole("alert").count()) === 0);
});

browserTest(
  "patching a random DOM tree matches the target and reuses elements by id",
  { auth: false },
  async ({ page }) => {
    await page.goto("/sign-in");
    const failedRounds = await page.evaluate(async () => {
      const { patchPage } = await import(new URL("patch.js", document.scripts[0].src));
      let seed = 1;
      const randomInt = (limit) => {
        seed = (seed * 48271) % 2147483647;
        return seed % limit;
      };
      const buildRandomTree = (path) => {
        const parent = document.createElement("div");
        const ids = [..."abcdef"];
        for (let remaining = path.length < 3 ? randomInt(7) : 0; remaining > 0; remaining--) {
          const id = path + ids.splice(randomInt(ids.length), 1);
          const child = [() => `text ${randomInt(3)}`, () => document.createElement("p"), () => buildRandomTree(id)][
            randomInt(3)
          ]();
          if (child.nodeName === "DIV") child.id = id;
          if (child.nodeName && randomInt(2)) child.className = `c${randomInt(3)}`;
          parent.append(child);
        }
        return parent;
      };
      const currentTree = buildRandomTree("");
      const failedRounds = [];
      for (let round = 0; round < 500; round++) {
        const newTree = buildRandomTree("");
        const expected = newTree.cloneNode(true);
        const retainedElements = [...currentTree.querySelectorAll("[id]")].filter(({ id }) =>
          newTree.querySelector(`#${id}`),
        );
        patchPage(currentTree, newTree);
        if (!currentTree.isEqualNode(expected) || !retainedElements.every((element) => currentTree.contains(element)))
          failedRounds.push(round);
      }
      return failedRounds;
    });
    assert.deepEqual(failedRounds, []);
  },
);
