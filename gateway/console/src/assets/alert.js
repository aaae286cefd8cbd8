// Shows the alert (an error message with a retry button) and the notice (a success message).

const NOTICE_DURATION_MS = 6000;

/** @param {string} selector */
const getElement = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

const messageContainer = getElement("#messages");
const alert = getElement("#alert");
const alertText = getElement("#alert p");
const notice = getElement("#notice");

/**
 * The current error of each kind. An action error takes precedence over a load error and remains after a successful
 * reload, because reloading the page does not apply the failed action.
 * @type {Record<"action" | "load", {text: string, retry: () => unknown} | null>}
 */
const activeAlerts = { action: null, load: null };

/**
 * @param {keyof typeof activeAlerts} kind
 * @param {string} text
 * @param {() => unknown} retry
 */
export function showAlert(kind, text, retry) {
  activeAlerts[kind] = { text, retry };
  if (kind === "action") hideNotice();
  renderAlert();
}

/** @param {(keyof typeof activeAlerts)[]} kinds */
export function clearAlerts(...kinds) {
  for (const kind of kinds) activeAlerts[kind] = null;
  renderAlert();
}

export function hasFailedAction() {
  return activeAlerts.action !== null;
}

function renderAlert() {
  // Put the alert in the active form, if there is exactly one: elements outside a modal dialog are inert.
  const footer = document.querySelector("dialog:modal footer, main.bare footer");
  const visibleAlert = activeAlerts.action ?? activeAlerts.load;
  if (visibleAlert && footer) {
    if (alert.nextSibling !== footer) footer.before(alert);
  } else if (alert.parentNode !== messageContainer) {
    messageContainer.prepend(alert);
  }
  alert.hidden = !visibleAlert;
  // Skip identical text, which a screen reader would announce again.
  if (alertText.textContent !== (visibleAlert?.text ?? "")) alertText.textContent = visibleAlert?.text ?? "";
}

let noticeTimer = 0;

/** @param {string} text */
export function showNotice(text) {
  getElement("#notice p").textContent = text;
  notice.hidden = false;
  window.clearTimeout(noticeTimer);
  if (!text.includes("\n")) noticeTimer = window.setTimeout(hideNotice, NOTICE_DURATION_MS);
}

function hideNotice() {
  notice.hidden = true;
}

getElement("#notice button").addEventListener("click", hideNotice);
getElement("#alert [name=retry]").addEventListener("click", () => (activeAlerts.action ?? activeAlerts.load)?.retry());
getElement("#alert [name=close]").addEventListener("click", () => clearAlerts("action", "load"));
document.addEventListener("copse:patched", renderAlert);
// Closing a dialog dismisses the action error that it contains.
document.addEventListener(
  "close",
  (event) => /** @type {Node} */ (event.target).contains(alert) && clearAlerts("action"),
  true,
);
