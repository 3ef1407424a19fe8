"""What every view needs to take a number from the page, and to give it a text or a cost."""

import json
from typing import Annotated

from msgspec import Meta

from treadle import TaskExecution

LONGEST_TEXT = 50_000  # characters of a reply
LONGEST_VALUE = 2000  # characters of a call's arguments or its result

Count = Annotated[int, Meta(ge=0, le=2**53)]  # as far as a browser counts exactly


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def as_json_line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def is_cost_partial(execution: TaskExecution) -> bool:
    """Whether the total leaves out a model that has no price, or a call that was not reported."""
    is_left_out = any(each.cost is None or each.unknown for each in execution.tokens.values())
    return is_left_out and execution.usage.cost is not None
