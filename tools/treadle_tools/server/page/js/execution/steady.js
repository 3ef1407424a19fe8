// Keeps what a person is reading, selecting or pressing in its place while the log grows.

const HELD = ".message, .card, .panel";
const LONGEST_PRESS_MS = 10_000; // a release outside the window is not always reported

function selected() {
  const selection = getSelection();
  const node = selection.isCollapsed ? null : selection.anchorNode;
  return node instanceof Element ? node : node?.parentElement;
}

export const hasSelection = (element) => element.contains(selected() ?? null);

/** The selection, else what is pointed at, else the first message in view. */
function anchorIn(root) {
  const isInView = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  };
  const pointed = [...root.querySelectorAll(":hover")].at(-1);
  const chosen = [selected(), pointed].map((element) => element?.closest(HELD));
  const read = scrollY > 0 ? root.querySelectorAll(".message") : [];
  return [...chosen, ...read].find((element) => root.contains(element ?? null) && isInView(element));
}

export function steady(root, signal) {
  let released = null;
  let release = () => {};
  const press = () => {
    release();
    released = new Promise((resolve) => {
      release = resolve;
      setTimeout(resolve, LONGEST_PRESS_MS);
    });
  };
  root.addEventListener("pointerdown", press);
  // The click comes after the release, and must still find its target.
  for (const name of ["pointerup", "pointercancel", "contextmenu"])
    addEventListener(name, () => setTimeout(release), { signal });

  return {
    /** Resolves once no button of the mouse, and no finger, is down. */
    whenReleased: () => released,
    /** Ends such a wait, as dragging the slider must. */
    letGo: () => release(),
    /** Runs `change`, and scrolls by as much as it moved what is being read. */
    around(change) {
      const anchor = anchorIn(root);
      const before = anchor?.getBoundingClientRect().top;
      const result = change();
      const shift = anchor?.checkVisibility() ? anchor.getBoundingClientRect().top - before : 0;
      if (shift) scrollBy(0, shift);
      return result;
    },
  };
}
