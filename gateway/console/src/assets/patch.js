// Patches the DOM to match a newer server rendering, and preserves user state such as focus, input and scroll position.

/** Attributes that the user or a script sets. A server rendering never overwrites them. */
const CLIENT_ATTRIBUTES = new Set(["open", "style", "aria-busy", "aria-invalid", "data-edited"]);
/** An element scrolled to within this distance of its bottom counts as scrolled to the bottom. */
const BOTTOM_TOLERANCE_PX = 8;

/**
 * @param {Element} page
 * @param {Element} newPage The new rendering. Its nodes may be moved into `page`.
 */
export function patchPage(page, newPage) {
  const focused = document.activeElement;
  const getAutoScrollElements = () => Array.from(page.querySelectorAll("[data-follow]"));
  const scrolledUp = getAutoScrollElements().filter(
    (element) => element.scrollHeight - element.scrollTop - element.clientHeight > BOTTOM_TOLERANCE_PX,
  );
  updateNode(page, newPage);
  for (const element of getAutoScrollElements())
    if (!scrolledUp.includes(element)) element.scrollTop = element.scrollHeight;
  if (focused === document.activeElement || !(focused instanceof HTMLElement || focused instanceof SVGElement)) return;
  // Moving an element in the DOM removes its focus, so restore it.
  if (focused.isConnected) focused.focus({ preventScroll: true });
}

/**
 * @param {Node} node
 * @param {Node} newNode
 */
function updateNode(node, newNode) {
  if (node.isEqualNode(newNode)) return;
  if (!(node instanceof Element && newNode instanceof Element)) {
    node.nodeValue = newNode.nodeValue;
  } else if (!isPreserved(node)) {
    // The browser preserves typed text and checkbox state, but not the value of a `select`. In an open dialog, preserve
    // it even if unedited, because the user may have chosen to keep the default.
    const selectedValue =
      node instanceof HTMLSelectElement && node.matches("[data-edited], dialog[open] *") ? node.value : null;
    updateAttributes(node, newNode);
    updateChildren(node, newNode);
    if (node instanceof HTMLSelectElement && selectedValue !== null) node.value = selectedValue;
  }
}

/**
 * @param {Element} element
 * @param {Element} newElement
 */
function updateAttributes(element, newElement) {
  for (const name of new Set([...element.getAttributeNames(), ...newElement.getAttributeNames()])) {
    const value = newElement.getAttribute(name);
    if (CLIENT_ATTRIBUTES.has(name) || value === element.getAttribute(name)) continue;
    if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

/**
 * Matches old and new children by id, or by node type and order if they have no id.
 * @param {Element} parent
 * @param {Element} newParent
 */
function updateChildren(parent, newParent) {
  /** @type {Map<string, ChildNode[]>} */
  const unmatchedByKey = new Map([...parent.childNodes].map((oldChild) => [getMatchKey(oldChild), []]));
  for (const oldChild of [...parent.childNodes].reverse()) unmatchedByKey.get(getMatchKey(oldChild))?.push(oldChild);
  const pairs = [...newParent.childNodes].map((child) => ({
    child,
    oldChild: unmatchedByKey.get(getMatchKey(child))?.pop(),
  }));
  for (const removedChild of [...unmatchedByKey.values()].flat()) if (!isPreserved(removedChild)) removedChild.remove();

  const matchedChildren = new Set(pairs.map(({ oldChild }) => oldChild));
  let cursor = parent.firstChild;
  for (const { child, oldChild } of pairs) {
    while (cursor && !matchedChildren.has(cursor)) cursor = cursor.nextSibling;
    if (oldChild && oldChild === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(oldChild ?? child, cursor);
    if (oldChild) updateNode(oldChild, child);
  }
}

/** @param {Node} node */
function getMatchKey(node) {
  if (!(node instanceof Element)) return node.nodeName;
  // Use `getAttribute`, because a form's `id` property may be shadowed by a control named "id". The key includes `name`
  // and `action` so that typed text never moves to another field or form.
  const attributeValues = ["id", "name", "action"].map((name) => node.getAttribute(name) ?? "");
  return [node.nodeName, ...attributeValues].join(" ");
}

/** @param {Node} node */
function isPreserved(node) {
  return node instanceof Element && node.hasAttribute("data-keep");
}
