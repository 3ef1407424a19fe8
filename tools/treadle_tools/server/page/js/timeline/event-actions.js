// What can be done with the event that is shown. They stand in a row under the timeline's slider.

import { TRIAL_ACTIONS } from "../trials/actions.js";
import { copyButton } from "../ui/copy.js";
import { h, region } from "../ui/dom.js";

/** Each gives a control, or null if it has none for this event. */
const ACTIONS = [copyLink, ...TRIAL_ACTIONS];

function copyLink({ address }) {
  return copyButton("Copy link", () => new URL(address(), location.href).href);
}

/** An action is given the `task`, the `moment`, `isLive`, and `address()`, which names the event. */
export function eventActions(task, address) {
  const element = h("div.event-actions", { role: "group", "aria-label": "This event" });
  let context;
  const show = region(element, () => ACTIONS.map((action) => action(context)));
  return {
    element,
    update(moment, isLive) {
      context = { task, moment, isLive, address };
      show([moment.seq, isLive]);
    },
  };
}
