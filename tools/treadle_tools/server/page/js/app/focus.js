// Keeps the keyboard's place. A browser drops focus to the body when the control that has it is
// removed, hidden or disabled, and the next Tab then starts again from the top of the page.

const PLACES = "[tabindex], article, section";

const isUsable = (element) => element.checkVisibility() && !element.matches(":disabled");

/** From now on, focus that would be dropped goes to the nearest place around it, or `fallback`. */
export function keepFocus(fallback) {
  let path = []; // the focused element and its ancestors, which a removed one no longer knows
  addEventListener("focusin", (event) => {
    path = event.composedPath().filter((node) => node instanceof Element);
  });

  function rescue() {
    const [last, ...around] = path;
    const hasMovedOn = ![last, document.body].includes(document.activeElement);
    if (!last || hasMovedOn || isUsable(last)) return;
    const place = around.find((each) => each.matches(PLACES) && isUsable(each)) ?? fallback;
    if (!place.hasAttribute("tabindex")) place.tabIndex = -1;
    place.focus({ preventScroll: true });
  }

  new MutationObserver(rescue).observe(document.body, {
    subtree: true,
    childList: true,
    attributeFilter: ["hidden", "disabled", "open"],
  });
}
