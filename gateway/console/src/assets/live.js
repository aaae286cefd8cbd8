// Refreshes the page when the server reports a change, and reconnects after an outage.

import { clearAlerts, showAlert } from "./alert.js";
import { NAMESPACE_HEADER, sendRequest } from "./call.js";
import { patchPage } from "./patch.js";

const RECONNECT_DELAY_MS = 1500;
/** The delay between live refreshes is `durationFactor` times the last refresh's duration, clamped to these limits. */
const REFRESH_INTERVAL = { durationFactor: 9, minMs: 500, maxMs: 5000 };
/**
 * A stream with no data for this long is closed. The server sends an event or a keep-alive at least every 10 seconds.
 */
const IDLE_TIMEOUT_MS = 15_000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const isErrorPage = main.querySelector("#failure") !== null;

let currentLoad = Promise.resolve();
/** @type {Promise<void> | null} */
let queuedLoad = null;

/** Fetches the current URL and patches the DOM. Calls made during a load share one subsequent load. */
export function refreshPage() {
  queuedLoad ??= currentLoad.then(() => {
    queuedLoad = null;
    return loadPage();
  });
  currentLoad = queuedLoad;
  return queuedLoad;
}

/**
 * Navigates to another URL of the same view by patching the DOM, without a full page load.
 * @param {string | URL} url
 * @param {{replace?: boolean}} options If `replace` is true, replaces the current history entry instead of adding one.
 */
export function navigateInPlace(url, { replace = false } = {}) {
  if (replace) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  return replace ? refreshPage() : handleNavigation();
}

/** Resets search and filter forms, so that they show the new URL's values instead of typed text, then refreshes. */
function handleNavigation() {
  for (const form of Array.from(document.forms)) if (form.hasAttribute("data-patch")) form.reset();
  return refreshPage();
}

let isNavigatingAway = false;

/**
 * Navigates to another page. Suppresses load alerts meanwhile, because the current page's resource may just have been
 * deleted.
 * @param {URL} url
 */
export function navigateAway(url) {
  isNavigatingAway = true;
  // Re-enable the alerts later, because the user may cancel the navigation.
  sleep(IDLE_TIMEOUT_MS).then(() => {
    isNavigatingAway = false;
  });
  location.assign(url);
}

let isStale = false;

async function loadPage() {
  const url = location.href;
  try {
    const newDocument = new DOMParser().parseFromString(await sendRequest(url), "text/html");
    if (url !== location.href) return;
    // An error page lacks the scripts that the real view may need, so do a full reload.
    if (isErrorPage) return location.reload();
    const newMain = newDocument.querySelector("main");
    if (!newMain) throw new Error("the answer is not a page of the console");
    document.title = newDocument.title;
    patchPage(main, newMain);
    isStale = false;
    clearAlerts("load");
    document.dispatchEvent(new Event("copse:patched"));
  } catch (error) {
    isStale = true;
    if (isErrorPage || isNavigatingAway) return;
    showAlert("load", `This page is out of date: ${/** @type {Error} */ (error).message}.`, refreshPage);
  }
}

let isRefreshPending = false;
let isRefreshLoopRunning = false;

/**
 * Refreshes immediately for the first change, then throttles, so that a busy namespace neither overloads the server nor
 * keeps changing the page while the user reads it.
 */
async function scheduleRefresh() {
  isRefreshPending = true;
  if (isRefreshLoopRunning) return;
  isRefreshLoopRunning = true;
  while (isRefreshPending) {
    isRefreshPending = false;
    const startTime = performance.now();
    await refreshPage();
    const { durationFactor, minMs, maxMs } = REFRESH_INTERVAL;
    await sleep(Math.min(Math.max(durationFactor * (performance.now() - startTime), minMs), maxMs));
  }
  isRefreshLoopRunning = false;
}

/** @param {number} durationMs */
function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}

/**
 * Refreshes on each server-sent event until the stream ends, the tab is hidden or the page's stream URL changes.
 * @param {string} url
 */
async function watchEventStream(url) {
  const controller = new AbortController();
  const { signal } = controller;
  const closeStream = () => controller.abort();
  document.addEventListener("visibilitychange", closeStream, { signal });
  document.addEventListener("copse:patched", () => main.dataset.live === url || closeStream(), { signal });
  let idleTimer = window.setTimeout(closeStream, IDLE_TIMEOUT_MS);
  try {
    // Uses `fetch` because `EventSource` can neither send a header nor detect an idle connection.
    const response = await fetch(url, { headers: NAMESPACE_HEADER, signal });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      window.clearTimeout(idleTimer);
      idleTimer = window.setTimeout(closeStream, IDLE_TIMEOUT_MS);
      // An empty SSE comment is a keep-alive and indicates no change.
      if (isStale || /\w/.test(chunk.value)) scheduleRefresh();
    }
  } catch {
    // Ignored: the caller refreshes the page next, and that request reports the error.
  }
  closeStream();
}

export async function runLiveUpdates() {
  while (main.dataset.live || main.querySelector("#failure[data-retry]")) {
    // Over HTTP/1.1, all tabs share six connections per host, so a hidden tab does not keep a stream open.
    if (document.hidden)
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const url = main.dataset.live;
    if (url) await watchEventStream(url);
    if (main.dataset.live !== url) continue;
    await sleep(RECONNECT_DELAY_MS);
    await refreshPage();
  }
}

window.addEventListener("popstate", handleNavigation);
