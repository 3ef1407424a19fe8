"""The one answer in a reply is found, and a reply with none or two goes back."""

import json
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.agents.shapes.answers import read_answer
from treadle.agents.shapes.schemas import ArgumentError, Shape

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
shape_of = cache(Shape)


@dataclass
class Refund:
    amount: int
    note: str = ""


def read(kind, reply):
    return shape_of(kind).parse(read_answer(shape_of(kind), reply, "end"))


RIGHT, DRAFT = '{"amount": 90}', '{"amount": 900}'
STEPS = "Run this:\n```sh\nmake test\n```\nThen commit."
Mood = Literal["glad", "sad"]


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>First:\n```json\n{DRAFT}\n```\nNo.</think>\n{RIGHT}",
        f"<think>\n\n</think>\n\n{RIGHT}",
        f'<Thinking>{{"amount": 9...</Thinking>{RIGHT}',
        f"Perhaps {DRAFT}.\n</think>\n{RIGHT}",
        f'Perhaps {{"amount": 9...}} or so.</think>{RIGHT}',
        f"Let me see. <reasoning>{DRAFT}</reasoning> So: {RIGHT}",
        f"```JSON\r\n{RIGHT}\r\n```",
        f"```js\n{RIGHT}\n```",
        f"```json\n{RIGHT}",
        f"~~~\n{RIGHT}\n~~~",
        f"\ufeff{RIGHT}",
        f"<answer>{RIGHT}</answer>",
        f"By rule [1] and [the terms](terms.html), for {{name}}: `{RIGHT}`. Use {{}} if none.",
        f"```python\nprint({DRAFT})\n```\nThat was wrong: {RIGHT}",
        f"It is {RIGHT}. Again:\n```json\n{RIGHT}\n```",
        '{"amount": "90", "note": null}',
    ],
)
def test_the_answer_is_found(reply):
    assert read(Refund, reply) == Refund(90)


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (str, STEPS, STEPS),
        (str, "```sh\nmake\n```", "```sh\nmake\n```"),
        (str, f"Send {RIGHT}.", f"Send {RIGHT}."),
        (str, RIGHT, RIGHT),
        (str, "Wrap it in <think> and </think>.", "Wrap it in <think> and </think>."),
        (str, "So:\n<think>\nx\n</think>\nis the form.", "So:\n<think>\nx\n</think>\nis the form."),
        (str, f"<think>Hm.</think>\n{STEPS}", STEPS),
        (str, '```json\n"a\\nb"\n```', "a\nb"),
        (str | None, "null", None),
        (str | None, "42", "42"),
        (str | None, STEPS, STEPS),
        (Refund | str, "Which order :] do you mean?", "Which order :] do you mean?"),
        (Refund | str, f"Here: {RIGHT}", Refund(90)),
        (Refund | None, "There is none:\n```\nnull\n```", None),
        (int | str, "The answer is 5 or so.", "The answer is 5 or so."),
        (int, "6 times 7 is 42, so the answer is **42**.", 42),
        (int, "Final answer: 42\n\nI took 6 times 7.", 42),
        (int, "Here:\n```json\n42\n```\nBye.", 42),
        (int, "<think>41</think>\n<answer>42</answer>", 42),
        (int, "```42```", 42),
        (int, "42.0", 42),
        (bool, "I checked.\n\nfalse", False),
        (Mood, "glad.", "glad"),
        (Mood, 'It is not sad. Answer: "glad"', "glad"),
        (date, "The result is 2030-01-02.", date(2030, 1, 2)),
        (list[int], "As in [1], rows[0] gives [2, 3].", [2, 3]),
        (list[int], "The ids are [7].", [7]),
        (list[Refund], "None were due: []", []),
        (Any, f"Here: {RIGHT}", {"amount": 90}),
    ],
)
def test_each_kind_of_answer(kind, reply, value):
    assert repr(read(kind, reply)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "reply", "why"),
    [
        (Refund, f"{DRAFT} or rather {RIGHT}", "more than one"),
        (Refund, f"```json\n{DRAFT}\n```\nNo: {RIGHT}", "more than one"),
        (Refund, f'Like {DRAFT}, it is {{"amount": "ninety"}}', "more than one"),
        (Refund, f'{DRAFT}, no, {{"amount": 90,}}', "not valid JSON"),
        (Refund, f'{{"amount": 90, "was": {DRAFT}', "not valid JSON"),
        (Refund, f"{{amount: 90, was: {DRAFT}}}", "not valid JSON"),
        (Refund, '{"amount": 90}, "note": "late"}', "brackets"),
        (Refund, '{"amount": 900, "amount": 90}', "same key twice"),
        (Refund, f"[{RIGHT}]", "object"),
        (Refund, f"<think>{DRAFT}", "never ends"),
        (Refund, f"<think>{DRAFT}</think>", "no JSON"),
        (Refund, "[" * 100_000, "not valid JSON"),
        (Refund | str, '{"amount": "ninety"}', "amount"),
        (Refund | str, '{"amount": 90', "not valid JSON"),
        (Refund | str, "", "no JSON"),
        (int, "I cannot find order 1041.", "no JSON"),
        (int, "Error: 404", "no JSON"),
        (int, "The answer is 3 million.", "no JSON"),
        (int, "Answer: 1,000", "no JSON"),
        (int, "42\nNo, make that 43.", "no JSON"),
        (int, "Answer: 42\nOr the answer is 43.5", "more than one"),
        (float, "NaN", "no JSON"),
        (Mood, "Not glad", "glad"),
        (list[int], "There are none, says [1].", "no JSON"),
        (list[int], "[rest, [1, 2]]", "brackets"),
        (list[str], "- [ ] buy milk", "no JSON"),
        (list[str], "To do: [ ] buy milk", "no JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_unsure_goes_back(kind, reply, why):
    with pytest.raises(ArgumentError, match=why):
        read(kind, reply)


PIECES = ["```", "```json\n", "<think>", "</think>", "\n", '"', "\\", "{", "}", "[", "]", DRAFT]
awkward = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=8).map("".join)
refunds = st.builds(Refund, st.integers(), awkward)
sentences = st.sampled_from(["", "Here it is: ", "See [1].\n", 'It\'s "done" (at last).\n\n'])
fences = st.sampled_from(["%s", "`%s`", "```\n%s\n```", "```json\n%s\n```", "```JSON %s```"])


@st.composite
def written(draw, refund):
    text = json.dumps(
        vars(refund), indent=draw(st.sampled_from([None, 2])), ensure_ascii=draw(st.booleans())
    )
    return f"{draw(sentences)}{draw(fences) % text}\n{draw(sentences)}"


@seeded
@given(refunds, st.none() | awkward, st.data())
def test_nothing_round_an_answer_or_inside_it_changes_it(refund, thought, data):
    reasoning = "" if thought is None else f"<think>{thought.replace('</', '')}</think>"
    assert read(Refund, reasoning + data.draw(written(refund))) == refund


@seeded
@given(st.lists(refunds, min_size=2, max_size=2, unique_by=repr), st.data())
def test_two_answers_are_never_one(pair, data):
    with pytest.raises(ArgumentError):
        read(Refund, "".join(data.draw(written(refund)) for refund in pair))


@seeded
@given(refunds, st.data())
def test_no_piece_of_broken_json_is_an_answer(refund, data):
    whole = json.dumps({"was": vars(refund), "amount": 1})
    with pytest.raises(ArgumentError):
        read(Refund, whole[: data.draw(st.integers(0, len(whole) - 1))])


@seeded
@given(awkward)
def test_text_stays_whole(text):
    prose = f"Note {text} end"
    if "\n</think>\n" not in prose:
        assert read(str, prose) == prose
    assert read(str, json.dumps(text)) == text


@seeded
@given(awkward, st.sampled_from([Refund, Refund | str, list[int], int, Mood, Any]))
def test_any_reply_is_read_or_goes_back(reply, kind):
    try:
        answer = read_answer(shape_of(kind), reply, "end")
    except ArgumentError as error:
        assert str(error)
    else:
        assert read_answer(shape_of(kind), json.dumps(answer), "end") == answer


def test_reasoning_in_square_tags_is_no_answer():
    assert read(Refund, f"[THINK]{DRAFT}[/THINK]{RIGHT}") == Refund(90)
    assert read(str, "[THINK]Hm.[/THINK]Hello.") == "Hello."
    assert read(str, "[think] is a stage direction.") == "[think] is a stage direction."
    for reply in (f"[THINK]{DRAFT}[/THINK] Ninety.", f"[THINK]{DRAFT}"):
        with pytest.raises(ArgumentError):
            read(Refund, reply)


@pytest.mark.parametrize("later", ["Final answer: $90", "Answer: ninety", "Wait, it is 90."])
def test_a_number_that_a_later_line_may_correct_goes_back(later):
    with pytest.raises(ArgumentError):
        read(int, f"Result: 900\n{later}")
    assert read(int, "Result: 900\nSo you get 900 back.") == 900
