// Assertions, screenshots and timing that apply to every view.

import assert from "node:assert/strict";
import { join } from "node:path";
import axe from "axe-core";
import { SCREENSHOT_DIRECTORY } from "./browser.js";

const PHONE_VIEWPORT = { width: 390, height: 844 };

/** A string that breaks out of an attribute or element and creates a `<b>` element if it is not escaped. */
export const HTML_INJECTION = `"'><b data-injected>x</b>&amp;`;

/** Asserts that the page shows `HTML_INJECTION` as literal text and has not parsed it as HTML. */
export async function assertMarkupEscaped(page) {
  await page.getByText(HTML_INJECTION).filter({ visible: true }).first().waitFor();
  assert.equal(await page.locator("[data-injected]").count(), 0, "HTML_INJECTION was parsed as HTML");
}

/** Asserts that axe finds no serious violation in either theme, and that the page does not overflow at phone width. */
export async function assertAccessible(page) {
  await page.evaluate(axe.source);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    const { violations, passes } = await page.evaluate(() => window.axe.run({ preload: false }));
    assert.ok(passes.length > 0, "axe reported no passing rules, so it did not run");
    const seriousViolations = violations
      .filter(({ impact }) => impact === "serious" || impact === "critical")
      .flatMap(({ id, nodes }) => nodes.map((node) => `${id} at ${node.target}: ${node.failureSummary}`));
    assert.deepEqual(seriousViolations, [], `in the ${colorScheme} theme:\n${seriousViolations.join("\n")}`);
  }
  const width = await withPhoneViewport(page, () => page.evaluate(() => document.documentElement.scrollWidth));
  assert.ok(width <= PHONE_VIEWPORT.width, `the page is ${width} pixels wide on a phone`);
}

/** Saves full-page screenshots in the light theme, the dark theme and at phone width, for manual review. */
export async function saveScreenshots(page, name) {
  const saveVariant = (variant) =>
    page.screenshot({ path: join(SCREENSHOT_DIRECTORY, `${name}-${variant}.png`), fullPage: true, caret: "initial" });
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await saveVariant(colorScheme);
  }
  await withPhoneViewport(page, () => saveVariant("phone"));
}

/** Opens `path` and reports its load time as a test diagnostic. The time is not asserted. */
export async function reportLoadTime(t, page, path) {
  await page.goto(path);
  const loadTimeMs = await page.evaluate(() => performance.getEntriesByType("navigation")[0].loadEventStart);
  t.diagnostic(`${path} opened in ${Math.round(loadTimeMs)} ms`);
}

async function withPhoneViewport(page, callback) {
  const originalViewport = page.viewportSize();
  await page.setViewportSize(PHONE_VIEWPORT);
  const result = await callback();
  await page.setViewportSize(originalViewport);
  return result;
}
