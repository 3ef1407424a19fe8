"""Scorers: functions of `(answer, truth)` that give true or false, or a number from 0 to 1."""

from __future__ import annotations

import inspect
import math
import numbers
import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from string import ascii_uppercase
from typing import Any, TypeAlias

import anyio.to_thread
import attrs

from treadle_tools.batch.errors import BatchError, brief
from treadle_tools.batch.names import as_text, structure_of
from treadle_tools.batch.scores.answers import letters_chosen, numbers_chosen, without_reasoning
from treadle_tools.batch.scores.numerals import (
    groups_with_points,
    last_number,
    may_group_with_a_point,
    number_in,
    respelled,
)

Scorer: TypeAlias = Callable[[str, Any], float | Awaitable[float]]

# GSM8K and the sets made from it give the working, and then the answer after this mark.
_FINAL = re.compile(r"(?:^|\s)####[ \t]*([^#\s][^#\n]*)\Z")
_LABEL = re.compile(r"\(?([A-Za-z]|[0-9]{1,2})(?:\)|\.0?)?")
_ARTICLE_OR_PRONOUN = re.compile(r"(?:\ba|(?:^|(?<=[.!?:]\s))A|\bI)(?= +\w)", re.MULTILINE)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _final(value: object) -> str:
    """What follows a closing `####`, or else all of the text."""
    text = as_text(value).strip()
    return found[1] if (found := _FINAL.search(text)) else text


def _number(truth: object) -> Decimal | None:
    """The sets that write `####` have commas only between thousands."""
    final = _final(truth)
    return number_in(final, comma_is_thousands=final != as_text(truth).strip())


def _pairs(answer: str, truth: object) -> list[tuple[str, str]]:
    """The texts to compare: as they are and, if the truth is a number, with plain numbers."""
    pairs = [(answer, _final(truth))]
    if _number(truth) is not None:
        pairs.append((respelled(answer), respelled(_final(truth).replace(" ", "\u00a0"))))
    return [(_folded(given), _folded(wanted)) for given, wanted in pairs]


def exact(answer: str, truth: Any) -> bool:
    """The same text, but for letter case and spacing; or the same JSON object or array."""
    answer = without_reasoning(answer)
    if _folded(answer) == _folded(as_text(truth)):
        return True
    if any(given == wanted for given, wanted in _pairs(_final(answer), truth)):
        return True
    structure = structure_of(truth)
    return structure is not None and structure_of(answer) == structure


def contains(answer: str, truth: Any) -> bool:
    """The truth is in the answer as whole words or numbers: 4 is in neither 42 nor 4.5."""
    answer, wanted = without_reasoning(answer), _final(truth)
    if not re.fullmatch("[A-Za-z]", wanted):
        return any(_has_words(*pair) for pair in _pairs(answer, truth))
    if chosen := letters_chosen(answer):
        return chosen == {wanted.upper()}
    alone = rf"(?<![\w'\u2019])[{wanted}{wanted.upper()}](?![\w'\u2019]|\.\w)"
    return bool(re.search(alone, _ARTICLE_OR_PRONOUN.sub("", answer)))


def _has_words(answer: str, wanted: str) -> bool:
    # Scripts that put no spaces between words begin at U+0E00.
    letter = r"[^\W_\u0e00-\U0010ffff]"
    before = rf"(?<!{letter})" if re.match(letter, wanted[:1]) else ""
    after = rf"(?!{letter})" if re.match(letter, wanted[-1:]) else ""
    before += r"(?<![0-9][.,])(?<!(?<![0-9a-z])-)" if wanted[:1].isdigit() else ""
    after += r"(?![.,][0-9])" if wanted[-1:].isdigit() else ""
    return bool(wanted and re.search(before + re.escape(wanted) + after, answer))


@attrs.frozen
class Numeric:
    """The scorer that `numeric` gives."""

    tolerance: Decimal

    def __call__(self, answer: str, truth: Any) -> bool:
        found = last_number(without_reasoning(answer))
        return found is not None and abs(found - self.read(truth)) <= self.tolerance

    def read(self, truth: object) -> Decimal:
        number = _number(truth)
        if number is None:
            why = "; its comma could mark thousands or decimals" if "," in _final(truth) else ""
            raise BatchError(f"its truth {brief(truth)} is not a plain number, such as 1234.5{why}")
        return number


def numeric(tolerance: float = 0) -> Scorer:
    """A scorer: the last number in the answer is within `tolerance` of the truth."""
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise BatchError(f"The tolerance must be a number of 0 or more, not {brief(tolerance)}.")
    return Numeric(Decimal(str(tolerance)))


@attrs.frozen
class Choice:
    """The scorer that `choice` gives."""

    first: int | None

    def __call__(self, answer: str, truth: Any) -> bool:
        answer, label = without_reasoning(answer), self.read(truth)
        letters = letters_chosen(answer)
        if label.isalpha():
            return letters == {label}
        if letters:
            raise BatchError(
                f"the truth is {label} and the answer is {min(letters)}. Say which number stands "
                "for A, with --first-choice 0 or 1 (choice(first=0))."
            )
        return numbers_chosen(answer) == {label}

    def read(self, truth: object) -> str:
        """The label of the right choice."""
        found = _LABEL.fullmatch(_final(truth))
        if found and (found[1].isalpha() or self.first is None):
            return found[1].upper()
        if found and 0 <= (place := int(found[1]) - (self.first or 0)) < len(ascii_uppercase):
            return ascii_uppercase[place]
        raise BatchError(f"its truth {brief(truth)} is not the letter or number of a choice")


def choice(*, first: int | None = None) -> Scorer:
    """A scorer: the answer makes one choice, such as `B`, and that is the truth.

    `first` is the number that stands for A, where truths are numbers and the choices have letters.
    """
    if first not in (None, 0, 1):
        raise BatchError(f"The first choice is numbered 0 or 1, not {brief(first)}.")
    return Choice(first)


@attrs.frozen
class AnyOf:
    """The scorer that `any_of` gives."""

    scorer: Scorer

    def __call__(self, answer: str, truth: Any) -> bool:
        return any(self.scorer(answer, each) for each in self.read(truth))

    def read(self, truth: object) -> list[Any]:
        items = structure_of(truth)
        truths = items if isinstance(items, list) else [truth]
        if not truths:
            raise BatchError("its truth is an empty list, so no answer could be right")
        for each in truths:
            check_truth(self.scorer, each)
        return truths


def any_of(score: str | Scorer) -> Scorer:
    """A built-in scorer, for a truth that is a list of right answers."""
    scorer = scorer_of(score)
    if not is_built_in(scorer):
        raise BatchError(
            "--any-of (any_of) takes a built-in scorer. Yours is given the whole list."
        )
    return AnyOf(scorer)


NAMED: dict[str, Scorer] = {
    "exact": exact,
    "contains": contains,
    "numeric": numeric(),
    "choice": choice(),
}


def scorer_of(score: str | Scorer) -> Scorer:
    scorer = NAMED.get(score) if isinstance(score, str) else score
    if not callable(scorer):
        raise BatchError(f"score is {', '.join(NAMED)} or a function, not {brief(score)}.")
    try:
        inspect.signature(scorer).bind("answer", "truth")
    except TypeError:
        raise BatchError("A scoring function takes two arguments: (answer, truth).") from None
    except ValueError:  # it has no signature to read
        pass
    return scorer


def check_truth(scorer: Scorer, truth: object) -> None:
    """Refuse a truth that a built-in scorer would get wrong for every answer."""
    if isinstance(scorer, Numeric | Choice | AnyOf):
        scorer.read(truth)
    items = structure_of(truth) if scorer is contains else None
    if items and isinstance(items, list) and all(isinstance(item, str) for item in items):
        raise BatchError(
            f"its truth {brief(truth)} is a list, which may mean any or all of them; "
            "give --any-of (any_of), or score it with a function of your own"
        )


def check_notation(scorer: Scorer, truths: Sequence[object]) -> None:
    """1.234 is a little over one, unless it stands among numbers such as 1.234,5."""
    if isinstance(scorer.scorer if isinstance(scorer, AnyOf) else scorer, Numeric):
        texts = [_final(truth) for truth in truths if isinstance(truth, str)]
        grouped = next(filter(groups_with_points, texts), None)
        if grouped and (unclear := next(filter(may_group_with_a_point, texts), None)):
            raise BatchError(
                f"The truth {grouped!r} has points between thousands, so {unclear!r} could mean "
                "either of two numbers. Write the truths as plain numbers, such as 1234.5."
            )


def is_built_in(scorer: Scorer) -> bool:
    return scorer in (exact, contains) or isinstance(scorer, Numeric | Choice | AnyOf)


async def _score_of(scorer: Scorer, answer: str, truth: Any) -> float:
    """Raises whatever the scorer raises. A user's function may block, so it gets a thread."""
    given: Any
    # A built-in scorer takes the reasoning out itself, since users also call it directly.
    if not is_built_in(scorer):
        answer = without_reasoning(answer)
    if is_built_in(scorer) or inspect.iscoroutinefunction(scorer):
        given = scorer(answer, truth)
    else:
        given = await anyio.to_thread.run_sync(scorer, answer, truth)
    if inspect.isawaitable(given):
        given = await given
    is_number = isinstance(given, numbers.Number) or hasattr(given, "__float__")
    if not (is_number and 0 <= float(given) <= 1):
        raise BatchError(f"it must return True, False or a number from 0 to 1, not {brief(given)}")
    return float(given)


async def scored(scorer: Scorer, answer: str, truth: Any) -> tuple[float | None, str | None]:
    """The score, or why there is none."""
    try:
        return await _score_of(scorer, answer, truth), None
    except Exception as error:  # noqa: BLE001 - the user's function, failing on one row
        words = str(error) if isinstance(error, BatchError) else repr(error)
        return None, f"Scoring failed: {words}"


def as_truth(scorer: Scorer, answer: str) -> str:
    """An earlier answer, read as the scorer reads a new one, so that it can be the truth."""
    answer = without_reasoning(answer)
    if isinstance(scorer, Numeric) and (number := last_number(answer)) is not None:
        return f"{number:f}"
    if isinstance(scorer, Choice):
        labels = letters_chosen(answer) or numbers_chosen(answer)
        return min(labels) if len(labels) == 1 else answer
    return answer
