// The workflow editor: owns the draft, the selection and the save logic.
//
// Every save affects the runs in progress, so edits are saved only when the user clicks Save. Node moves do not affect
// runs and are saved automatically.

import { clearAlerts, showAlert } from "./alert.js";
import { Canvas } from "./canvas.js";
import { Draft, getDisplayName } from "./draft.js";
import { createElement, Inspector, pathsOverlap } from "./inspector.js";
import { submitAction } from "./shell.js";

/** @import { RequestError } from "./call.js" */
/** @import { Message } from "./draft.js" */
/** @import { ValidationError } from "./inspector.js" */
/**
 * @typedef {object} StoredState
 * @property {Message} workflow
 * @property {boolean} isBuiltIn
 * @property {string} hint
 * @property {{id: string, name: string}} copyDefaults
 */

/** Keyboard moves within this interval of each other are saved in one request. */
const MOVE_DEBOUNCE_MS = 300;
const ZOOM_FACTOR = 1.3;

/** @param {string} selector */
const getElement = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

const root = getElement("#editor");
const form = /** @type {HTMLFormElement} */ (getElement("#save"));
const requestInput = /** @type {HTMLInputElement} */ (getElement("#save [name=request]"));
const editToggle = /** @type {HTMLInputElement} */ (getElement("#editing"));

/**
 * Returns the stored workflow and its metadata, as embedded in the most recently loaded page.
 * @returns {StoredState}
 */
const readStoredState = () => JSON.parse(getElement("#stored").textContent ?? "");

/** The stored version of the workflow on which the draft is based. */
let baseWorkflow = readStoredState().workflow;
let isBuiltIn = readStoredState().isBuiltIn;
let draft = new Draft(baseWorkflow);
/** The draft's JSON when it was last saved or loaded. */
let savedJson = JSON.stringify(draft);
/** The content of the last save request. Field violations refer to its nodes and edges by index. */
let lastSubmitted = { json: "", nodes: draft.nodes, edges: draft.edges };
let selectedItem = draft.workflow;
/** @type {ValidationError[]} */
let validationErrors = [];
let hasConflict = false;
/** Whether the draft has a change that requires an explicit save, which is any change except a node move. */
let needsExplicitSave = false;
let isSaving = false;
let moveSaveTimer = 0;

const delegate = {
  getDraft: () => draft,
  isEditing: () => editToggle.checked,
  selectItem,
  handleEdit,
  handleMove,
  connectNodes,
  removeItem,
};
const canvas = new Canvas(getElement("#canvas"), delegate);
const inspector = new Inspector(getElement("#inspector"), delegate);

const isUnsaved = () => JSON.stringify(draft) !== savedJson;

/** @param {Message} item */
function selectItem(item = draft.workflow) {
  selectedItem = item;
  inspector.showItem(item);
  renderEditor();
}

/**
 * @param {Message} [item]
 * @param {string} [path] The path of the changed field. Its validation errors are cleared.
 */
function handleEdit(item, path = "") {
  /** @param {ValidationError} error */
  const isResolved = (error) =>
    error.item === item && (pathsOverlap(error.path, path) || !error.path || path === "kind");
  validationErrors = validationErrors.filter((error) => draft.hasItem(error.item) && !isResolved(error));
  needsExplicitSave = isUnsaved();
  handleDraftChange();
}

function handleMove() {
  inspector.fillControls();
  handleDraftChange();
  window.clearTimeout(moveSaveTimer);
  moveSaveTimer = window.setTimeout(saveMoves, MOVE_DEBOUNCE_MS);
}

/**
 * @param {Message} source
 * @param {Message} target
 */
function connectNodes(source, target) {
  selectItem(draft.addEdge(source, target));
  handleEdit();
  inspector.focusField("kind");
}

/** @param {Message} item */
function removeItem(item) {
  draft.removeItem(item);
  selectItem(item.source);
  handleEdit();
  inspector.focusField();
}

/** @param {"step" | "approval"} kind */
function addNode(kind) {
  selectItem(draft.addNode(kind, draft.nodes.includes(selectedItem) ? selectedItem : undefined));
  handleEdit();
  inspector.focusField("name");
}

function resetLayout() {
  for (const node of draft.nodes) delete node.position;
  canvas.viewport.isUserPositioned = false;
  inspector.fillControls();
  handleEdit();
}

function handleDraftChange() {
  // Mark the form as edited, so that the alert's "Try again" button submits the current draft, not the failed request.
  requestInput.value = "";
  form.toggleAttribute("data-edited", true);
  canvas.renderChart();
  renderEditor();
}

/** @param {boolean} asCopy */
async function saveDraft(asCopy = isBuiltIn) {
  if (isSaving) return;
  const { id, name } = readStoredState().copyDefaults;
  const workflow = draft.toJSON();
  if (asCopy) Object.assign(workflow, { id, name: workflow.name === baseWorkflow.name ? name : workflow.name });
  requestInput.value = JSON.stringify({ workflow, expected_version: asCopy ? 0 : baseWorkflow.version });
  lastSubmitted = { json: JSON.stringify(draft), nodes: [...draft.nodes], edges: [...draft.edges] };
  isSaving = true;
  renderEditor();
  const succeeded = await submitAction(form.getAttribute("action") ?? "", { request: requestInput.value }, form);
  isSaving = false;
  renderEditor();
  syncWithStored();
  if (succeeded) saveMoves();
}

function saveMoves() {
  if (isUnsaved() && !needsExplicitSave && !hasConflict) saveDraft();
}

/** @param {Message} workflow The workflow as the server stored it. */
function handleSaveSuccess(workflow) {
  if (JSON.stringify(draft) === lastSubmitted.json) {
    draft.applyStoredValues(workflow);
    [savedJson, needsExplicitSave] = [JSON.stringify(draft), false];
  } else {
    // Edits made during the request remain unsaved. If the save created a copy, they now apply to the copy.
    savedJson = lastSubmitted.json;
    if (workflow.id !== baseWorkflow.id && draft.workflow.name === baseWorkflow.name)
      draft.workflow.name = workflow.name;
    draft.workflow.id = workflow.id;
  }
  [baseWorkflow, isBuiltIn, validationErrors, hasConflict] = [workflow, false, [], false];
  inspector.fillControls();
  canvas.renderChart();
  renderEditor();
}

/** @param {RequestError} error */
function handleSaveError({ reason, violations, message }) {
  hasConflict ||= reason === "ERROR_REASON_VERSION_CONFLICT";
  const fieldViolations =
    reason === "ERROR_REASON_NAME_TAKEN" ? [{ field: "workflow.name", description: message }] : violations;
  if (fieldViolations.length === 0) return renderEditor();
  validationErrors = fieldViolations.map(({ field, description }) => {
    const [, listName, index, path] = /^(?:workflow\.)?(?:(nodes|edges)\[(\d+)\]\.?)?(.*)$/s.exec(field) ?? [];
    const item = listName ? lastSubmitted[/** @type {"nodes" | "edges"} */ (listName)][Number(index)] : draft.workflow;
    return { item, path, text: description };
  });
  handleEdit();
  if (validationErrors.length === 0) return;
  // Replace the server's message, which refers to nodes and edges by index. The error list shows their names.
  showAlert("action", "Not saved: the workflow has problems, which are marked.", () => form.requestSubmit());
  focusError(validationErrors[0]);
}

/** @param {ValidationError} error */
function focusError({ item, path }) {
  selectItem(item);
  inspector.focusField(path);
}

/**
 * Returns the page's stored workflow if its version is later than that of `baseWorkflow`, or if history navigation
 * loaded a different workflow.
 */
function getNewerWorkflow() {
  const { workflow } = readStoredState();
  const isNewer =
    workflow.id === baseWorkflow.id
      ? Number(workflow.version) > Number(baseWorkflow.version)
      : workflow.id === new URLSearchParams(location.search).get("id");
  return isNewer ? workflow : undefined;
}

/** Loads a version that another client saved. If the draft has unsaved changes, reports a conflict instead. */
function syncWithStored() {
  getElement("#save-hint").textContent = readStoredState().hint;
  if (!isSaving && !canvas.isPointerDown && getNewerWorkflow()) {
    if (!isUnsaved()) inspector.preserveFocusAndScroll(discardChanges);
    else if (!hasConflict) {
      hasConflict = true;
      renderEditor();
    }
  }
  canvas.renderChart();
}

function discardChanges() {
  if (getNewerWorkflow()) ({ workflow: baseWorkflow, isBuiltIn } = readStoredState());
  [draft, validationErrors, hasConflict, needsExplicitSave] = [new Draft(baseWorkflow), [], false, false];
  savedJson = JSON.stringify(draft);
  canvas.handleDraftReplaced((item) => draft.findCounterpart(item));
  selectItem(draft.findCounterpart(selectedItem));
}

function renderEditor() {
  const hasUnsavedChanges = isUnsaved();
  const [statusClass, statusText] = isSaving
    ? ["busy", "Saving…"]
    : hasUnsavedChanges
      ? ["warn", "Unsaved changes"]
      : ["plain", "Saved"];
  getElement("#state").className = `tag ${statusClass}`;
  if (getElement("#state").textContent !== statusText) getElement("#state").textContent = statusText;
  getElement("#save .primary").hidden = !hasUnsavedChanges && !editToggle.checked;
  getElement("#save .primary").ariaDisabled = String(!hasUnsavedChanges || isSaving);
  getElement("#save [name=discard]").hidden = !hasUnsavedChanges || isSaving;
  getElement("#conflict").hidden = !hasConflict;
  getElement("#validation-errors").hidden = validationErrors.length === 0;
  getElement("#validation-errors ul").replaceChildren(...validationErrors.map(createErrorRow));
  canvas.setHighlights(selectedItem, new Set(validationErrors.flatMap(({ item }) => [item, item.source ?? item])));
  inspector.showErrors(validationErrors);
}

/**
 * @param {ValidationError} error
 * @param {number} index
 */
function createErrorRow({ item, path, text }, index) {
  const itemLabel = item.nodes
    ? "Workflow"
    : item.source
      ? `${getDisplayName(item.source)} → ${getDisplayName(item.target)}`
      : getDisplayName(item);
  const row = createElement("li");
  const button = createElement("button", itemLabel, { type: "button", name: "focus-error", value: String(index) });
  row.append(button, " ", path && createElement("code", path), " ", text);
  return row;
}

/** @type {Record<string, ((value: string) => void) | undefined>} */
const BUTTON_HANDLERS = {
  "add-step": () => addNode("step"),
  "add-approval": () => addNode("approval"),
  arrange: resetLayout,
  "zoom-in": () => canvas.viewport.zoomBy(ZOOM_FACTOR),
  "zoom-out": () => canvas.viewport.zoomBy(1 / ZOOM_FACTOR),
  fit: () => canvas.viewport.fitChart(),
  "focus-error": (index) => focusError(validationErrors[Number(index)]),
  "save-copy": () => saveDraft(true),
  discard: () => {
    if (!confirm("Discard your unsaved changes?")) return;
    clearAlerts("action");
    discardChanges();
  },
};

root.addEventListener("click", (event) => {
  const button = /** @type {Element} */ (event.target).closest("button");
  if (button) BUTTON_HANDLERS[button.name]?.(button.value);
});
editToggle.addEventListener("change", () => {
  inspector.updateControlState();
  renderEditor();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (isUnsaved()) saveDraft();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  form.requestSubmit();
});
form.addEventListener("copse:done", (event) => handleSaveSuccess(/** @type {CustomEvent} */ (event).detail));
form.addEventListener("copse:rejected", (event) => handleSaveError(/** @type {CustomEvent} */ (event).detail));
document.addEventListener("copse:patched", syncWithStored);
window.addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());

editToggle.checked = location.hash === "#edit";
history.replaceState(null, "", location.pathname + location.search);
selectItem(editToggle.checked && draft.nodes.length === 1 ? draft.nodes[0] : undefined);
syncWithStored();
