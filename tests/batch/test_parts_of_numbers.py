import pytest

from treadle_tools.batch import numeric


@pytest.mark.parametrize(
    "answer", ["So 1/2.", r"\boxed{\frac{1}{2}}", "10^2", r"\sqrt{2}", "5 m^2"]
)
def test_a_part_of_a_number_is_not_the_answer(answer):
    assert not numeric()(answer, "2")


@pytest.mark.parametrize("answer", ["It is 25 m^2.", r"25 \text{ cm}^{3}", "50/2 = 25", "$25/day"])
def test_the_number_beside_such_a_part_is(answer):
    assert numeric()(answer, "25")


def test_a_scratchpad_is_not_scored():
    assert not numeric()("<scratchpad>5</scratchpad> I cannot say.", "5")
