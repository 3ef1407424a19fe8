"""Every error that Treadle raises. A halt is not among them: it is a return value."""

from __future__ import annotations

from typing import Literal


class TreadleError(Exception):
    """The base of Treadle's errors."""


class TaskCreationError(TreadleError):
    """An execution cannot be made from what was given. Nothing was written."""


class DefinitionError(TaskCreationError):
    """An agent, tool, model or engine is defined wrongly, or lacks a key or an extra."""


class TaskExecutionError(TreadleError):
    """An execution cannot do what was asked. `task_id` names it, where that is known."""

    def __init__(self, message: str, task_id: str | None = None) -> None:
        super().__init__(message)
        self.task_id: str | None = getattr(task_id, "id", task_id)  # an address has its tenant too


class TaskBusyError(TaskExecutionError):
    """Somebody else drives the execution."""


class TaskConflictError(TaskExecutionError):
    """The log already says otherwise: another decision came first, or the id is taken."""


class NotAllowedError(TaskExecutionError):
    """The call's policy does not let this person decide it. Nothing was written."""


class TaskNotFoundError(TaskExecutionError):
    """There is no such execution, thread or call."""


class UnreadableLogError(TaskExecutionError):
    """A log or definition is damaged, or was written by a later version."""


class StoreError(TaskExecutionError):
    """The store cannot be opened, read or written."""


FailureKind = Literal["transient", "auth", "invalid_request", "context_overflow", "other"]


class ModelError(TreadleError):
    """Raised by a model's `generate` to say what kind of failure it met.

    Only `transient` failures are tried again, after `retry_after` seconds if that is given.
    `mended` says that the model has changed what it will send, so that the next attempt is made
    at once, and is not counted as a retry.
    """

    mended = False  # also for a subclass that has an __init__ of its own

    def __init__(
        self,
        message: str,
        kind: FailureKind = "other",
        *,
        retry_after: float | None = None,
        mended: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.mended = mended


class OutcomeUnknown(TreadleError):
    """Raised by a tool that cannot tell whether its side effect happened.

    The call is left in doubt, and the model hears nothing until somebody resolves it.
    """


StepFailure = Literal[
    "failed", "rejected", "expired", "cancelled", "timed_out", "withheld", "unreadable"
]


class StepError(TreadleError):
    """A step of a workflow did not succeed. Raise one to fail a sub-thread's workflow on purpose.

    `step` is the name of its tool, agent or signal, and `error_type` that of a tool's exception.
    The kinds `cancelled`, `timed_out`, `withheld` (a check kept the result) and `unreadable` (the
    result does not fit its type) do not mean that nothing happened.
    """

    def __init__(
        self,
        message: str,
        *,
        step: str | None = None,
        kind: StepFailure = "failed",
        error_type: str | None = None,
    ) -> None:
        super().__init__(f"{step}: {message}" if step else message)
        self.message, self.step, self.kind, self.error_type = message, step, kind, error_type


def missing_extra(feature: str, extra: str) -> DefinitionError:
    """The error for a feature whose optional packages are not installed."""
    return DefinitionError(
        f"{feature} needs Treadle's '{extra}' extra (treadle[{extra}]). "
        f'In a clone of Treadle, run: pip install ".[{extra}]"'
    )


def describe(error: BaseException) -> str:
    """An exception's type and message, looking through exception groups."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner) for inner in error.exceptions)
    try:
        text = str(error)
    except Exception:  # noqa: BLE001 - a broken __str__ must not hide the failure itself
        text = ""
    if text and isinstance(error, TreadleError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
