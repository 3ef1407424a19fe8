// The files that tools attached.

import { getBlob, within } from "../app/api.js";
import { fileView } from "../content/files.js";
import { h, panel } from "../ui/dom.js";
import { keyed } from "../ui/keyed.js";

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
