import pytest

from treadle_tools.batch import any_of, choice, contains, exact, numeric

CASES = [
    (exact, " PARIS\n", "Paris", True),
    (exact, "Paris, France", "Paris", False),
    (exact, "Zoe\u0308", "Zo\u00eb", True),
    (exact, "0", 0, True),
    (exact, "False", False, True),
    (exact, '{"b":2,"a":1}', {"a": 1, "b": 2}, True),
    (exact, '{"b":2,"a":1}', '{"a": 1, "b": 2}', True),
    (exact, "1.10", "1.1", False),
    (contains, "It is paris.", "Paris", True),
    (contains, "I do not know", "no", False),
    (contains, "It is 4.", 4, True),
    (contains, "42, 4.5, 0.4, -4 or 4,000", 4, False),
    (contains, "首都は東京です", "東京", True),
    (contains, "Use C++11 (or a.b)", "C++", True),
    (numeric(), "17 + 25 = 42.", "42", True),
    (numeric(), "It costs $1,234.50", 1234.5, True),
    (numeric(), "A loss: -$5", -5, True),
    (numeric(), "pages 3-5", 5, True),
    (numeric(), "pages 3\u20135", 5, True),
    (numeric(), "It is \u20135", -5, True),
    (numeric(), r"\boxed{1{,}000}", 1000, True),
    (numeric(), "so...5", 5, True),
    (numeric(), "no idea", 0, False),
    (numeric(0.1), "1.1", 1.0, True),
    (numeric(0.1), "1.11", 1.0, False),
    # Reasoning
    (exact, "<think>\n\n</think>\n\nOslo", "Oslo", True),
    (exact, "Bergen? No.\n</think>\n\nOslo", "Oslo", True),
    (exact, "<Thinking>Bergen</Thinking> [THINK]Hm[/THINK] Oslo", "Oslo", True),
    (exact, '{"tag": "<think>a</think>"}', {"tag": "<think>a</think>"}, True),
    (contains, "<think>Oslo? No.</think>Bergen", "Oslo", False),
    (contains, "<think>It may be Oslo, or", "Oslo", False),
    (contains, "Bergen <think>or Oslo?</think>", "Oslo", False),
    (contains, "Qwen ends it with `</think>`.", "Qwen", True),
    (numeric(), "<think>It is 5</think>I cannot say.", 5, False),
    (choice(), "<think>The answer is A</think>B", "B", True),
    # A truth of one letter
    (contains, "B. Venus is a larger planet.", "A", False),
    (contains, "B. Venus is a larger planet.", "B", True),
    (contains, "A larger one is Venus, a planet.", "A", False),
    (contains, "I think it's sodium", "I", False),
    (contains, "I think it's sodium", "S", False),
    (contains, "Carrots have vitamin A in them", "A", True),
    (contains, "Potassium has the symbol K.", "K", True),
    # Spellings of a number
    (exact, "2125", "Add them.\n#### 2,125", True),
    (exact, "So 2 + 3.\n#### 5", "2 + 3 = 5\n#### 5", True),
    (exact, "4", 4.0, True),
    (exact, "1250000", "1.25E+06", True),
    (exact, "7", "007", False),
    (exact, "1234", "1,234", False),
    (contains, "It is 1,250,000 grams.", 1250000, True),
    (contains, "It is 3.", "2 + 3 = 5\n#### 5", False),
    (contains, "Version 4.0.1", 4, False),
    (numeric(), "-10", "Less.\n#### -10", True),
    (numeric(), "$2,125.00", "Add them. #### 2,125\n", True),
    *[
        (numeric(), answer, truth, True)
        for truth in ("1,234,567", "1.234.567", "1 234 567", "1'234'567", "12,34,567")
        for answer in ("So 1234567.", truth)
    ],
    (numeric(), "Es sind 1.234,5 Gramm", "1\u202f234,5", True),
    (numeric(), "1234.5", "1,234.5", True),
    (numeric(), "12", "\uff11\uff12", True),
    # Choices that have numbers, and several right answers
    (choice(), "The answer is (c).", "(C)", True),
    (choice(), "3) Nitrogen", "3", True),
    (choice(), "Option 2", 3, False),
    (choice(first=0), "C. 4", 2, True),
    (choice(first=0), "2", 2, False),
    (choice(first=1), "B", "2", True),
    (choice(first=1), "B", "B", True),
    (any_of("exact"), "tokio", ["Tokyo", "Tokio"], True),
    (any_of(contains), "It is Kyoto", '["Tokyo", "Tokio"]', False),
    (any_of(numeric(0.5)), "2.1", 2, True),
]
REPLIES = {
    "B": [
        "B",
        "b",
        "(b)",
        "**B**",
        "B) Venus",
        "B - Venus",
        "B: a planet",
        "Option B",
        "Answer: B",
        "**Answer:** B. Venus",
        "The correct answer is:\n\n**B. Venus**",
        "The best option is B, a planet.",
        "The answer is B, and A is a trap.",
        "The answer is A. No, wait. The answer is B.",
        "A. Mars is small.\nB. Venus is large.\n\nSo the answer is (B)",
        "A is wrong, so B is correct.",
        "Option A is wrong. Option B fits.",
        "It is not (A) but (B).",
        "A larger planet is Venus (B).",
        "I would choose B because it is larger.",
        "The larger one is B.",
        r"So $\boxed{\text{B}}$",
        "<answer>B</answer>",
        '{"answer": "B"}',
        "\uff22",
    ],
    "A": ["A", "A. Mars", "The answer is A because it is red.", "Answer: A\nMars is red."],
    "I": ["I", "The answer is (I)."],
    "": [
        "",
        "A or B",
        "The answer is A or B.",
        "Answer: A, C",
        "A. Mars\nB. Venus",
        "A planet, I think.",
        "The answer is a planet.",
        "Answer: I do not know.",
        "The answer is not A.",
        "E.g. one with vitamin C.",
        "The answer is C++.",
    ],
}


@pytest.mark.parametrize(("scorer", "answer", "truth", "right"), CASES)
def test_scorers(scorer, answer, truth, right):
    assert scorer(answer, truth) is right


@pytest.mark.parametrize("letter", REPLIES)
def test_a_reply_makes_one_choice_or_none(letter):
    for reply in REPLIES[letter]:
        assert "".join(each for each in "ABCEI" if choice()(reply, each)) == letter, reply
