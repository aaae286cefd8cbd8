// The Stage view: validates the Assign dialog, and pins the displayed run when the user interacts with it.

import { navigateInPlace } from "./shell.js";

const form = /** @type {HTMLFormElement} */ (document.querySelector("#assign form"));

/** @param {string} selector */
const getControl = (selector) => /** @type {HTMLInputElement} */ (form.querySelector(selector));

function updateSubmitButton() {
  const fields = new FormData(form);
  const card = fields.get("card");
  const hasNewCardText = card === "" && `${fields.get("title")}${fields.get("brief")}`.trim() !== "";
  getControl("footer .primary").disabled = !(fields.has("workflow") && (card || hasNewCardText));
}

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element && event.target.closest("[data-open=assign]"))) return;
  if (!form.querySelector("[name=card]:checked")) getControl("[name=card]").checked = true;
  updateSubmitButton();
});
form.addEventListener("input", updateSubmitButton);
document.addEventListener("copse:patched", updateSubmitButton);

/**
 * Adds the displayed run's id to the URL. Without a `run` parameter, the Stage shows the highest-priority run, which
 * could change while the user is reading the log or typing a reply.
 * @param {Event} event
 */
function pinFocusedRun(event) {
  const focusPanel =
    event.target instanceof Element && !event.target.closest("a") ? event.target.closest("#focus") : null;
  const url = new URL(location.href);
  if (!focusPanel || url.searchParams.get("run")) return;
  url.searchParams.set("run", focusPanel.getAttribute("data-run") ?? "");
  navigateInPlace(url, { replace: true });
}

for (const eventType of ["focusin", "wheel", "touchstart"])
  document.addEventListener(eventType, pinFocusedRun, { passive: true });
