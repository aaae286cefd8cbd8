// The inspector panel, which edits the selected node, edge or workflow. Its templates are in `workflows/inspector.rs`.

import { getDisplayName, getEdgeKind, getField, setEdgeKind, setField } from "./draft.js";

/** @import { Draft, EdgeKind, Message } from "./draft.js" */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */
/** @typedef {{item: Message, path: string, text: string}} ValidationError */

/**
 * @typedef {object} InspectorDelegate
 * @property {() => Draft} getDraft
 * @property {() => boolean} isEditing
 * @property {(item?: Message) => void} selectItem
 * @property {(item: Message, path: string) => void} handleEdit
 * @property {(source: Message, target: Message) => void} connectNodes
 * @property {(item: Message) => void} removeItem
 */

/**
 * @typedef {object} FieldCodec
 * @property {(value: any, draft: Draft) => string} format
 * @property {(text: string, draft: Draft) => unknown} parse
 */

/** @param {unknown} value */
const formatText = (value) => String(value ?? "");

/**
 * Text that does not match `pattern` is stored in the draft as a string, so the server rejects the save with a
 * violation for that field.
 * @param {RegExp} pattern
 * @returns {FieldCodec}
 */
const createNumberCodec = (pattern) => ({
  format: formatText,
  parse: (text) => (pattern.test(text.trim()) ? Number(text) : text.trim() || undefined),
});

/**
 * @param {string} delimiter
 * @param {RegExp} separator
 * @returns {FieldCodec}
 */
const createListCodec = (delimiter, separator) => ({
  format: (items) => items?.join(delimiter) ?? "",
  parse: (text) => text.split(separator).filter((item) => item.trim()),
});

/**
 * Invalid JSON stays a string, so the server rejects the save with a violation for that field.
 * @param {string} text
 */
function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text.trim() || undefined;
  }
}

/**
 * Converts between a field's value and its control's text. The key is the control's `data-as` attribute.
 * @type {Record<string, FieldCodec>}
 */
const FIELD_CODECS = {
  text: { format: formatText, parse: (text) => text || undefined },
  count: createNumberCodec(/^\d{1,9}$/),
  number: createNumberCodec(/^-?\d{1,15}(\.\d*)?$/),
  lines: createListCodec("\n", /\n/),
  words: createListCodec(", ", /[\s,]+/),
  json: {
    format: (value) => (typeof value === "object" ? JSON.stringify(value) : formatText(value)),
    parse: parseJson,
  },
  maybe: { format: formatText, parse: (text) => (text ? text === "true" : undefined) },
  presence: { format: (value) => (value ? "yes" : ""), parse: (text) => (text ? {} : undefined) },
  node: {
    format: (node, draft) => String(draft.nodes.indexOf(node)),
    parse: (text, draft) => draft.nodes[Number(text)],
  },
};

/** @type {Record<EdgeKind, string>} */
const EDGE_KIND_LABELS = { plain: "", when: "condition", otherwise: "otherwise", loop: "loop", on_fail: "recovery" };

export class Inspector {
  #root;
  #delegate;
  /** @type {Message} */
  #item = {};

  /**
   * @param {HTMLElement} root
   * @param {InspectorDelegate} delegate
   */
  constructor(root, delegate) {
    this.#root = root;
    this.#delegate = delegate;
    root.addEventListener("input", (event) => this.#handleInput(/** @type {Control} */ (event.target)));
    root.addEventListener("click", (event) => {
      const button = /** @type {Element} */ (event.target).closest("button");
      if (button) this.#handleButtonClick(button);
    });
  }

  /** @param {Message} item */
  showItem(item) {
    const panel = item.nodes ? "workflow" : item.source ? "edge" : "node";
    this.#item = item;
    this.#root.replaceChildren(cloneTemplate(`${panel}-panel`));
    this.#root.scrollTop = 0;
    const { nodes } = this.#delegate.getDraft();
    for (const select of this.#queryAll("[data-nodes]")) {
      select.append(...nodes.map((node, index) => new Option(getDisplayName(node), String(index))));
    }
    const targetSelect = this.#root.querySelector(".connect select");
    if (targetSelect instanceof HTMLSelectElement)
      targetSelect.selectedIndex = (nodes.indexOf(item) + 1) % nodes.length;
    this.#renderEdgeList();
    this.#renderPortLists();
  }

  /**
   * Calls `rerender`, then restores the panel's focus and scroll position.
   * @param {() => void} rerender
   */
  preserveFocusAndScroll(rerender) {
    const focused = this.#getControls().find((control) => control === document.activeElement);
    const { scrollTop } = this.#root;
    rerender();
    if (focused) this.#findControl(focused.name)?.focus({ preventScroll: true });
    this.#root.scrollTop = scrollTop;
  }

  /** @param {string} [path] The path of the field to focus. Defaults to the panel's heading. */
  focusField(path) {
    const control = path === undefined ? undefined : this.#findControl(path);
    (control ?? this.#root.querySelector("h2"))?.focus();
    control?.scrollIntoView({ block: "nearest" });
    if (path === "name" && control instanceof HTMLInputElement) control.select();
  }

  /**
   * Shows each validation error of the displayed item below its field.
   * @param {ValidationError[]} errors
   */
  showErrors(errors) {
    for (const oldMessage of this.#queryAll(".problem")) oldMessage.remove();
    for (const control of this.#getControls()) {
      control.ariaInvalid = null;
      control.removeAttribute("aria-describedby");
    }
    errors.forEach(({ item, path, text }, index) => {
      // A node's panel also shows the errors of its outgoing edges.
      if (item !== this.#item && item.source !== this.#item) return;
      const control = item === this.#item ? this.#findControl(path) : undefined;
      const errorMessage = createElement("p", text, { className: "problem", id: `problem-${index}` });
      const anchor = control?.closest(".pair, .port") ?? control?.closest("label");
      if (anchor?.matches(".port")) anchor.append(errorMessage);
      else (anchor ?? this.#root.querySelector("header"))?.after(errorMessage);
      control?.setAttribute("aria-invalid", "true");
      control?.setAttribute("aria-describedby", errorMessage.id);
    });
  }

  /** Shows the sections that apply to the item's kind, and makes the controls read-only unless edit mode is on. */
  updateControlState() {
    const item = this.#item;
    // An approval step that still has bot fields shows them, because the server will report violations for them.
    const isBot = !item.approval || item.model || item.bot_id || item.tools?.length;
    const kinds = item.source ? [getEdgeKind(item)] : [item.approval && "approval", isBot && "bot"];
    for (const section of this.#queryAll("[data-for]")) {
      section.hidden = !kinds.includes(section.dataset.for) && !section.contains(document.activeElement);
    }
    for (const control of this.#getControls()) {
      const supportsReadonly = control instanceof HTMLTextAreaElement || control.type === "text";
      control.toggleAttribute(supportsReadonly ? "readonly" : "disabled", !this.#delegate.isEditing());
    }
    /** @type {Message[]} */
    const outputs = item.source?.outputs ?? [];
    this.#root.querySelector("datalist")?.replaceChildren(...outputs.map(({ name }) => new Option(name)));
  }

  /** @param {string} selector */
  #queryAll(selector) {
    return /** @type {HTMLElement[]} */ (Array.from(this.#root.querySelectorAll(selector)));
  }

  #getControls() {
    return /** @type {Control[]} */ (this.#queryAll(":is(input, select, textarea)[name]"));
  }

  /** @param {string} path */
  #findControl(path) {
    const visibleControls = this.#getControls().filter((control) => !control.closest("[hidden]"));
    return (
      visibleControls.find(({ name }) => name === path) ?? visibleControls.find(({ name }) => pathsOverlap(name, path))
    );
  }

  #renderEdgeList() {
    const { edges } = this.#delegate.getDraft();
    const rows = edges.flatMap((edge, index) => {
      if (edge.source !== this.#item && edge.target !== this.#item) return [];
      const text =
        edge.source === this.#item ? `To ${getDisplayName(edge.target)}` : `From ${getDisplayName(edge.source)}`;
      const button = createElement("button", "", { type: "button", name: "edge", value: String(index) });
      button.append(
        createElement("span", text, { className: "clip" }),
        " ",
        createElement("small", EDGE_KIND_LABELS[getEdgeKind(edge)]),
      );
      const row = createElement("li");
      row.append(button);
      return [row];
    });
    this.#root.querySelector(".edges")?.replaceChildren(...rows);
  }

  #renderPortLists() {
    for (const listElement of this.#queryAll("[data-list]")) {
      const field = listElement.dataset.list ?? "";
      listElement.replaceChildren();
      for (const index of this.#item[field]?.keys() ?? []) {
        const row = cloneTemplate(`${field}-row`);
        for (const input of Array.from(row.querySelectorAll("input"))) input.name = `${field}[${index}].${input.name}`;
        row.querySelector("button")?.setAttribute("value", String(index));
        listElement.append(row);
      }
    }
    this.fillControls();
  }

  /** Copies the displayed item's values into the controls. */
  fillControls() {
    for (const control of this.#getControls()) {
      const [codecName, value] = [control.dataset.as ?? "text", getField(this.#item, control.name)];
      if (control instanceof HTMLInputElement && control.type === "checkbox") control.checked = Boolean(value);
      else if (codecName === "kind") control.value = getEdgeKind(this.#item);
      else control.value = FIELD_CODECS[codecName].format(value, this.#delegate.getDraft());
    }
    this.updateControlState();
  }

  /** @param {Control} control */
  #handleInput(control) {
    const [item, { name, value }, codecName] = [this.#item, control, control.dataset.as ?? "text"];
    if (!name) return;
    if (codecName === "kind") {
      setEdgeKind(item, /** @type {EdgeKind} */ (value));
      this.fillControls();
    } else if (control instanceof HTMLInputElement && control.type === "checkbox") {
      setField(item, name, control.checked || undefined);
    } else {
      setField(item, name, FIELD_CODECS[codecName].parse(value, this.#delegate.getDraft()));
    }
    if (codecName === "presence") this.fillControls();
    this.updateControlState();
    this.#delegate.handleEdit(item, name);
  }

  /** @param {HTMLButtonElement} button */
  #handleButtonClick(button) {
    const [item, delegate] = [this.#item, this.#delegate];
    const { nodes, edges } = delegate.getDraft();
    if (button.name === "close" || button.name === "edge") {
      delegate.selectItem(button.name === "edge" ? edges[Number(button.value)] : undefined);
      this.focusField();
    } else if (button.name === "remove") {
      delegate.removeItem(item);
    } else if (button.name === "add-edge") {
      delegate.connectNodes(item, nodes[Number(button.parentElement?.querySelector("select")?.value)]);
    } else if (button.name === "add-port") {
      item[button.value] = [...(item[button.value] ?? []), {}];
      this.#renderPortLists();
      delegate.handleEdit(item, `${button.value}[${item[button.value].length - 1}]`);
      this.focusField(`${button.value}[${item[button.value].length - 1}]`);
    } else if (button.name === "remove-port") {
      const listElement = /** @type {HTMLElement} */ (button.closest("[data-list]"));
      const field = listElement.dataset.list ?? "";
      item[field].splice(Number(button.value), 1);
      this.#renderPortLists();
      delegate.handleEdit(item, field);
      /** @type {HTMLElement} */ (listElement.nextElementSibling).focus();
    }
  }
}

/**
 * Returns whether two field paths are equal or one is a prefix of the other.
 * @param {string} first
 * @param {string} second
 */
export function pathsOverlap(first, second) {
  /** @type {(outer: string, inner: string) => boolean} */
  const isPathPrefix = (outer, inner) => inner.startsWith(outer) && /^($|[.[])/.test(inner.slice(outer.length));
  return isPathPrefix(first, second) || isPathPrefix(second, first);
}

/**
 * @param {string} tag
 * @param {string} text
 * @param {Record<string, string>} properties
 */
export function createElement(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

/** @param {string} id */
function cloneTemplate(id) {
  return document.importNode(/** @type {HTMLTemplateElement} */ (document.getElementById(id)).content, true);
}
