"""The type parameter of an agent, and of its executions and streams."""

from typing import TYPE_CHECKING, Any

# The default keeps a bare `Agent` valid. Python's own `TypeVar` takes one only from 3.13.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Output = TypeVar("Output", default=Any, covariant=True)
else:
    from typing import TypeVar

    Output = TypeVar("Output", covariant=True)
