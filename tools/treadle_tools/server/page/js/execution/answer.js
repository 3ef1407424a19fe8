// The execution's answer.

import { citationList } from "../content/citations.js";
import { richText } from "../content/rich-text.js";
import { copyButton } from "../ui/copy.js";
import { button, fill, h, panel, region } from "../ui/dom.js";

const ROWS_UNFOLDED = 40;

export function answerPanel(go) {
  const [tools, body] = [h("span.tools"), h("div.said")];
  const element = panel("Answer", tools, body);
  element.classList.add("answer");
  const show = region(body, (answer) => {
    fill(tools, answer && !answer.is_cut && copyButton("Copy the answer", () => answer.text));
    return (
      answer && [
        answer.text ? richText(answer, { unfold: ROWS_UNFOLDED }) : h("p.none", "It has no text."),
        citationList(answer.citations),
        answer.has_more && button(".link", "Show all of it", () => go({ wholeAnswer: true })),
      ]
    );
  });
  return {
    element,
    update({ answer }) {
      element.hidden = !answer;
      show(answer);
    },
  };
}
