// A link with `data-reveal="ID"` updates the element with that id. This module scrolls the element into view after the
// update if it is off screen, which is common on a phone.

/** @type {{url: string, id: string} | null} */
let pendingTarget = null;

document.addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a[data-reveal]") : null;
  if (link instanceof HTMLAnchorElement) pendingTarget = { url: link.href, id: link.dataset.reveal ?? "" };
});

document.addEventListener("copse:patched", () => {
  const element = pendingTarget?.url === location.href ? document.getElementById(pendingTarget.id) : null;
  pendingTarget = null;
  const top = element?.getBoundingClientRect().top ?? 0;
  if (top < 0 || top > window.innerHeight * 0.75) element?.scrollIntoView();
});
