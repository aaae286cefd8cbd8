// Expands and collapses tree branches. Collapsed branches are not in the DOM, so a toggle updates the URL and
// refetches.

import { navigateInPlace } from "./shell.js";

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement && target.matches(".bot-toggle"))) return;
  const botId = target.dataset.bot ?? "";
  const shouldExpand = target.ariaExpanded !== "true";
  const url = new URL(location.href);
  url.searchParams.delete("open", botId);
  url.searchParams.delete("closed", botId);
  url.searchParams.append(shouldExpand ? "open" : "closed", botId);
  navigateInPlace(url, { replace: true });
});
