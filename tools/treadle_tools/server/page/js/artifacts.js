// The files that tools attached.

import { getBlob, within } from "./api.js";
import { h, panel } from "./dom.js";
import { fileView } from "./files.js";
import { keyed } from "./keyed.js";

export function artifactsPanel(task) {
  const list = h("ul.artifacts");
  const element = panel("Artifacts", null, list);
  const load = (index) => () => getBlob(within(task)`page/tasks/${task.id}/artifact`, { index });
  const show = keyed(
    list,
    ({ index }) => index,
    (artifact) => h("li", fileView(artifact, load(artifact.index))),
  );
  return {
    element,
    update({ artifacts }) {
      element.hidden = !artifacts.length;
      show(artifacts.map((each, index) => ({ ...each, index })));
    },
  };
}
