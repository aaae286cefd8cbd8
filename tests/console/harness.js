// The browser test harness: starts real servers and a signed-in Chromium page that is monitored for errors.
//
//   browserTest("shows a new bot", async ({ copse, page }) => {
//     await page.goto("/");
//     await copse.callRpc("TreeService/RegisterBot", { id: "chief", name: "Chief", main: true });
//     await page.getByRole("link", { name: "Chief" }).waitFor();
//     await assertAccessible(page);
//   });

import { after, test } from "node:test";
import { BrowserSession, launchChromium, signIn } from "./harness/browser.js";
import { Deployment } from "./harness/deployment.js";

export {
  assertAccessible,
  assertMarkupEscaped,
  HTML_INJECTION,
  reportLoadTime,
  saveScreenshots,
} from "./harness/page_checks.js";
export { runConcurrently, waitUntil } from "./harness/wait.js";
export { signIn };

let chromium;
after(async () => (await chromium)?.close());

/**
 * Defines a test with its own deployment and a page that is signed in as the owner. The test also fails on a content
 * security policy violation, an uncaught error, an `alert()` call or a cross-origin request.
 * Options:
 * - `separateProcesses: true` runs each service in its own process.
 * - `auth: false` disables authentication.
 * - `signedIn: false` leaves the page blank.
 *
 * The test body receives `{ t, copse, page, newPage }`. `newPage()` opens a page in a new context with no cookies.
 * a new browser context with no cookies.
 */
export function browserTest(name, ...optionsAndBody) {
  const testBody = optionsAndBody.pop();
  const { separateProcesses = false, auth = true, signedIn = auth } = optionsAndBody[0] ?? {};
  test(name, async (t) => {
    chromium ??= launchChromium();
    const copse = new Deployment({ auth });
    const session = new BrowserSession(await chromium);
    try {
      await copse.start({ separateProcesses });
      const newPage = (options) => session.newPage(copse.url, options);
      const page = await newPage();
      if (signedIn) await signIn(page, copse.ownerToken);
      await testBody({ t, copse, page, newPage });
      session.assertNoViolations();
    } catch (error) {
      await session.saveFailureScreenshots(name);
      console.error([...session.violations, copse.formatLogs()].join("\n"));
      throw error;
    } finally {
      await session.closeContexts();
      await copse.shutDown();
    }
  });
}
