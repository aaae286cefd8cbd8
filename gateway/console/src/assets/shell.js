// Behavior shared by all pages: form actions, dialogs and in-place navigation. The console's Rust module documents the
// `data-*` attributes.

import { clearAlerts, hasFailedAction, showAlert, showNotice } from "./alert.js";
import { RequestError, sendRequest } from "./call.js";
import { navigateAway, navigateInPlace, refreshPage, runLiveUpdates } from "./live.js";
import { renderRecentNamespaces } from "./namespaces.js";

export { navigateInPlace, refreshPage };

const INPUT_DEBOUNCE_MS = 150;
const NOTICE_STORAGE_KEY = "copse-notice";

/**
 * The last action whose outcome is unknown. While its alert is visible, a retry reuses its idempotency key, so the
 * action is applied at most once.
 * @type {{action: string, idempotencyKey: string} | null}
 */
let unconfirmedAction = null;

/**
 * Posts an action and shows the result as a notice or an alert.
 * @param {string} url
 * @param {Record<string, string> | URLSearchParams} fields
 * @param {HTMLFormElement} [form] The form that supplied `fields`.
 * @param {HTMLElement | null} [submitter] The button that submitted `form`.
 * @returns {Promise<boolean>} Whether the action succeeded.
 */
export async function submitAction(url, fields, form, submitter) {
  const body = new URLSearchParams(fields);
  const action = `${url} ${body}`;
  const previousAttempt = hasFailedAction() && unconfirmedAction?.action === action ? unconfirmedAction : null;
  const idempotencyKey = previousAttempt?.idempotencyKey ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const submittedFields = form && String(getFormFields(form));
  let response;
  try {
    response = JSON.parse(
      await sendRequest(url, { method: "POST", body, headers: { "idempotency-key": idempotencyKey } }),
    );
  } catch (error) {
    const requestError = error instanceof RequestError ? error : new RequestError("the answer is not the console's");
    unconfirmedAction = requestError.isRejected ? null : { action, idempotencyKey };
    const retryAction = () => {
      const isCorrected =
        form && (submitter ?? form).isConnected && isEdited(form) && String(getFormFields(form)) !== submittedFields;
      return isCorrected ? form.requestSubmit(submitter) : submitAction(url, fields, form, submitter);
    };
    showAlert(
      "action",
      `${requestError.isRejected ? "Not done" : "Not confirmed"}: ${requestError.message}.`,
      retryAction,
    );
    if (form) markInvalid(form, requestError);
    form?.dispatchEvent(new CustomEvent("copse:rejected", { bubbles: true, detail: requestError }));
    return false;
  }
  clearAlerts("action", "load");
  // Do not reset the form if the user typed during the request: that input is not saved yet.
  const isSaved = form && String(getFormFields(form)) === submittedFields;
  form?.removeAttribute("data-edited");
  form?.closest("dialog")?.close();
  form?.dispatchEvent(new CustomEvent("copse:done", { bubbles: true, detail: response.answer }));
  await applyActionResponse(response);
  if (form && isSaved && !isEdited(form)) form.reset();
  return true;
}

/** @param {{location: string | null, notice: string | null}} response */
async function applyActionResponse(response) {
  const target = new URL(response.location ?? location.href, location.href);
  if (target.pathname !== location.pathname) {
    if (response.notice) sessionStorage.setItem(NOTICE_STORAGE_KEY, response.notice);
    return navigateAway(target);
  }
  await (target.href === location.href ? refreshPage() : navigateInPlace(target));
  if (response.notice) showNotice(response.notice);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} [submitter]
 */
function getFormFields(form, submitter) {
  const fields = new URLSearchParams();
  new FormData(form, submitter).forEach((value, name) => {
    fields.append(name, String(value));
  });
  return fields;
}

/** @param {HTMLFormElement} form */
function isEdited(form) {
  return form.hasAttribute("data-edited");
}

/**
 * @param {HTMLFormElement} form
 * @param {RequestError} error
 */
function markInvalid(form, error) {
  for (const control of Array.from(form.querySelectorAll("[name]"))) {
    const hasViolation = error.violations.some(({ field }) => field === control.getAttribute("name"));
    control.ariaInvalid = hasViolation ? "true" : null;
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} [submitter]
 */
function submitPatchForm(form, submitter) {
  const url = new URL(form.getAttribute("action") ?? location.pathname, location.href);
  url.search = String(getFormFields(form, submitter));
  navigateInPlace(url, { replace: true });
}

/**
 * @param {Event} event
 * @param {string} selector
 */
function findClosestTarget(event, selector) {
  return event.target instanceof Element ? event.target.closest(selector) : null;
}

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (event.defaultPrevented || !form.matches("[method=post], [data-patch]")) return;
  event.preventDefault();
  if (form.hasAttribute("data-patch")) return submitPatchForm(form, event.submitter);
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const url = event.submitter?.getAttribute("formaction") ?? form.getAttribute("action") ?? location.href;
  await submitAction(url, getFormFields(form, event.submitter), form, event.submitter);
  form.ariaBusy = null;
});

let debounceTimer = 0;

document.addEventListener("input", (event) => {
  const control = /** @type {HTMLInputElement} */ (event.target);
  const form = control.form;
  control.ariaInvalid = null;
  for (const element of [control, form]) element?.setAttribute("data-edited", "");
  if (!form?.hasAttribute("data-patch")) return;
  window.clearTimeout(debounceTimer);
  debounceTimer = window.setTimeout(() => submitPatchForm(form), INPUT_DEBOUNCE_MS);
});

document.addEventListener("reset", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  for (const element of [form, ...Array.from(form.querySelectorAll("[name]"))]) {
    element.removeAttribute("data-edited");
    element.ariaInvalid = null;
  }
});

document.addEventListener("click", (event) => {
  const link = findClosestTarget(event, "a[data-patch]");
  if (link && !(event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    navigateInPlace(link.getAttribute("href") ?? "");
  }
  const dialogToOpen = document.getElementById(
    findClosestTarget(event, "[data-open]")?.getAttribute("data-open") ?? "",
  );
  if (dialogToOpen instanceof HTMLDialogElement) dialogToOpen.showModal();
  const dialogToClose = findClosestTarget(event, "[data-close]")?.closest("dialog");
  dialogToClose?.close();
  dialogToClose?.querySelector("form")?.reset();
});

document.addEventListener("mouseover", (event) => {
  const time = findClosestTarget(event, "time");
  if (time instanceof HTMLTimeElement) time.title = new Date(time.dateTime).toLocaleString();
});

for (const element of Array.from(document.querySelectorAll("[data-follow]"))) element.scrollTop = element.scrollHeight;
runLiveUpdates();

const pendingNotice = sessionStorage.getItem(NOTICE_STORAGE_KEY);
sessionStorage.removeItem(NOTICE_STORAGE_KEY);
if (pendingNotice) showNotice(pendingNotice);

const recentNamespaceList = document.getElementById("recent-namespaces");
if (recentNamespaceList) renderRecentNamespaces(recentNamespaceList);
