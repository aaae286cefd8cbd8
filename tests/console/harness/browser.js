// Launches Chromium and opens pages that record uncaught errors and security violations.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { TARGET_DIRECTORY } from "./process.js";
import { WAIT_TIMEOUT_MS } from "./wait.js";

export const SCREENSHOT_DIRECTORY = join(TARGET_DIRECTORY, "console-screenshots");
export const DESKTOP_VIEWPORT = { width: 1360, height: 900 };

export function launchChromium() {
  // The headless shell uses far less CPU time, because it opens no browser window for each context.
  const command = "command -v chromium-headless-shell || command -v chromium";
  const findOnPath = () => execFileSync("sh", ["-c", command], { encoding: "utf8" }).trim();
  const executablePath = process.env.COPSE_TEST_CHROMIUM ?? findOnPath();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"], timeout: WAIT_TIMEOUT_MS });
}

/** Signs in by submitting `token` in the sign-in form. */
export async function signIn(page, token) {
  await page.goto("/");
  const tokenInput = page.getByLabel("Token");
  await tokenInput.fill(token);
  await tokenInput.press("Enter");
  await page.getByRole("link", { name: "Workflows", exact: true }).waitFor();
  await page.waitForLoadState();
}

/** The browser contexts of one test, and the violations recorded in them. */
export class BrowserSession {
  violations = [];
  #browser;
  #contexts = [];

  constructor(browser) {
    this.#browser = browser;
  }

  /** Opens a page in a new context with its own cookies. Relative URLs resolve against `origin`. */
  async newPage(origin, options = {}) {
    const context = await this.#browser.newContext({
      baseURL: origin,
      viewport: DESKTOP_VIEWPORT,
      reducedMotion: "reduce",
      locale: "en-GB",
      timezoneId: "UTC",
      ...options,
    });
    this.#contexts.push(context);
    context.setDefaultTimeout(WAIT_TIMEOUT_MS);
    context.on("weberror", (event) => this.violations.push(`uncaught: ${event.error().stack}`));
    context.on("request", (request) => {
      const url = new URL(request.url());
      if (url.protocol !== "data:" && url.origin !== origin) this.violations.push(`request to another origin: ${url}`);
    });
    context.on("dialog", (dialog) => {
      // The console uses `confirm()` before irreversible actions. Each test handles those dialogs itself.
      if (dialog.type() !== "alert") return;
      this.violations.push(`alert(): ${dialog.message()}`);
      dialog.dismiss();
    });
    await context.exposeFunction("reportViolation", (text) => this.violations.push(`CSP violation: ${text}`));
    await context.addInitScript(() => {
      document.addEventListener("securitypolicyviolation", (event) => {
        window.reportViolation(`${event.violatedDirective} blocked ${event.blockedURI} at ${event.sourceFile}`);
      });
    });
    return context.newPage();
  }

  assertNoViolations() {
    assert.deepEqual(this.violations, []);
  }

  /** Saves a screenshot of every open page. Called when a test fails. */
  async saveFailureScreenshots(testName) {
    mkdirSync(SCREENSHOT_DIRECTORY, { recursive: true });
    const pages = this.#contexts.flatMap((context) => context.pages());
    const getScreenshotPath = (index) =>
      join(SCREENSHOT_DIRECTORY, `failed-${testName.replace(/\W+/g, "-")}-${index}.png`);
    await Promise.allSettled(
      pages.map((page, index) => page.screenshot({ path: getScreenshotPath(index), caret: "initial" })),
    );
  }

  async closeContexts() {
    await Promise.all(this.#contexts.map((context) => context.close()));
  }
}
