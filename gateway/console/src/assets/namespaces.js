// Lists links to the namespaces that were recently opened in this browser.

const STORAGE_KEY = "copse-namespaces";
const MAX_RECENT_NAMESPACES = 12;

/** @param {HTMLElement} list */
export function renderRecentNamespaces(list) {
  const currentName = document.body.dataset.namespace ?? "";
  const recentNames = (localStorage.getItem(STORAGE_KEY) ?? "default")
    .split(",")
    .filter((name) => name !== currentName);
  localStorage.setItem(STORAGE_KEY, [currentName, ...recentNames].slice(0, MAX_RECENT_NAMESPACES).join(","));
  for (const name of recentNames) {
    const linkProperties = { className: "button", href: `/@${name}/`, textContent: name };
    list.append(Object.assign(document.createElement("a"), linkProperties));
  }
}
