"""Finds the answer in a reply: the text after its reasoning, and the choice that it makes."""

from __future__ import annotations

import re
import unicodedata

from treadle_tools.batch.names import structure_of

_TAG = r"think|thinking|thought|reasoning|scratchpad"
_OPENING = re.compile(rf"\s*(?:<({_TAG})>|\[(THINK)\])", re.IGNORECASE)
_LATER_BLOCK = re.compile(r"<think>(?:(?!<think>).)*?</think>", re.DOTALL)
# Where the prompt's template opens the block, the reply only closes it. A tag in quotes, or
# between two spaces, is being talked about.
_LONE_CLOSING = re.compile(r"(?<![`'\" ])</think>|</think>(?![`'\" ])")

# A capital before a word may be the article or the pronoun, and a small letter may be any word.
_LETTER = (
    r"(?:[AI](?![ \t]+(?!(?:is|because|since|as|or|and)\b)\w)|[B-HJ-Z]|[a-z](?=[.)\]:]|[ \t]*$))"
)
_NUMBER = r"[0-9]{1,2}(?![.,/][0-9])"
_MARKUP = re.compile(r"[*_`$\"]|\\(?:text|math)[a-z]*|\\[()\[\]]|</?answer>")


def without_reasoning(reply: str) -> str:
    """The reply without its `<think>` blocks. One that is cut off leaves no answer."""
    if structure_of(reply) is not None:  # a tag inside JSON is part of a value
        return reply
    text = reply
    while opening := _OPENING.match(text):
        closing = f"</{opening[1]}>" if opening[1] else r"\[/THINK\]"
        end = re.search(closing, text, re.IGNORECASE)
        text = text[end.end() :] if end else ""
    text = _LATER_BLOCK.sub("", text)
    if "<think>" not in text:
        text = _LONE_CLOSING.split(text)[-1]
    return reply if text == reply else text.strip()


class _Choices:
    """Patterns for one kind of label, from the plainest way to choose to the weakest."""

    def __init__(self, label: str) -> None:
        bare = rf"(?<![\w'\u2019])({label})(?![\w'\u2019+#-]|\.\w)"
        one = rf"[(\[{{]{{0,3}}{bare}[)\]}}]{{0,3}}"
        # "A or B" is caught whole, so that hedging counts as two choices.
        several = rf"{one}(?:\s*(?:,|/|or\b|and\b)\s*{one}(?!\s+is\b))?"
        named = r"(?i:option|choice|letter)"
        upheld = r"(?!\)? is (?:not|wrong|incorrect))"
        stated = rf"(?i:\banswer|\b(?:correct|right|best) {named})\s*(?i:is|would be|[:=])[\s:]*"
        self._stated = re.compile(rf"(?:{stated}(?:{named} )?|\\boxed\{{){several}", re.MULTILINE)
        self._weaker = [
            re.compile(pattern, re.MULTILINE)
            for pattern in (
                rf"{one} is (?:the )?(?:correct|right|best|answer)\b",
                rf"^[ \t]*(?:{named} )?{several}(?:(?<=[)\]}}])|[.:,]| [-\u2013\u2014(]|[ \t]*$)",
                rf"(?i:\b(?:it is|it's|choose|pick|select|say|go with)) (?:{named} )?{several}",
                rf"(?<!not )(?:\b{named} |(?<!\w)(?=\()|\bis (?=\w[.)])){several}{upheld}",
            )
        ]

    def made_in(self, answer: str) -> set[str]:
        text = _MARKUP.sub("", unicodedata.normalize("NFKC", answer))
        if stated := self._stated.findall(text):
            return _labels(stated[-1:])  # a model may correct itself
        return next(filter(None, (_labels(each.findall(text)) for each in self._weaker)), set())


def _labels(matches: list[str | tuple[str, ...]]) -> set[str]:
    groups = [(match,) if isinstance(match, str) else match for match in matches]
    return {label.upper() for group in groups for label in group if label}


letters_chosen = _Choices(_LETTER).made_in
numbers_chosen = _Choices(_NUMBER).made_in
