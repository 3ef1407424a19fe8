"""Says in a line what an event was."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from treadle import Event
from treadle import events as ev

_RESOLUTIONS = {
    "result": "Resolved as done",
    "error": "Resolved as failed",
    "retry": "Sent to run again",
}
_PLAIN: dict[type[Event], str] = {
    ev.AnswerReturned: "The answer went back to the model",
    ev.ExecutionCancelled: "Cancelled",
    ev.ExecutionCreated: "Created",
    ev.ExecutionForked: "Forked from another execution",
    ev.ExecutionResumed: "Started running",
    ev.ExecutionSuspended: "Suspended",
    ev.FollowUpAdded: "The user followed up",
    ev.GenerationLost: "The model call was cut off",
    ev.HaltRequested: "A halt was asked for",
    ev.HistoryAdded: "The session's history was added",
    ev.HistoryErased: "An earlier task was erased from the history",
    ev.LimitsChanged: "Limits changed",
    ev.MessageRead: "The agent read the next message",
    ev.QuestionAsked: "Asked the user",
    ev.ResumeRequested: "A resume was asked for",
    ev.TaskStateUpdated: "The board was recorded",
    ev.TasksScheduled: "Tasks were scheduled",
    ev.ThreadCancelled: "The thread was cancelled",
    ev.ThreadCompleted: "Answered",
    ev.ThreadInterrupted: "The thread was stopped for a new message",
    ev.StepFilled: "A step's defaults were filled in",
    ev.WorkflowReturned: "The workflow returned",
    ev.WorkflowStarted: "The workflow began",
}
# Filled in with the event as `e`, the name of its call as `tool`, and its reason or status.
_TEMPLATES: dict[type[Event], str] = {
    ev.AgentAssigned: "{e.agent_id} took over",
    ev.ApprovalRequested: "{e.name} waits for approval",
    ev.ArtifactAdded: "{tool} attached {e.name}",
    ev.AttemptFailed: "An attempt with {e.model} failed: {e.error:.200}",
    ev.CallCompleted: "{tool} returned",
    ev.CallDoubted: "{tool} is in doubt",
    ev.CallFailed: "{tool} failed",
    ev.CallInterrupted: "{tool} was dropped for a new message",
    ev.CallNotRun: "{tool} did not run, as its drive ended",
    ev.CallRetrying: "{tool} failed, and runs again in {e.delay:,.1f} s",
    ev.CallStarted: "{tool} started",
    ev.ChecksDecided: "Checks at {e.stage}: {e.action}",
    ev.ExecutionHalted: "Halted: {state}",
    ev.GenerationCompleted: "{e.model} replied",
    ev.GenerationFailed: "The model call failed: {e.error:.200}",
    ev.GenerationStarted: "{e.agent_id} called {e.model}",
    ev.PatchDecided: "The patch {e.name} was decided",
    ev.SignalSent: "The signal {e.name} came",
    ev.StateChanged: "{tool} changed the state",
    ev.TaskCreated: "Task {e.task_id} was created",
    ev.TaskIterationStarted: "Turn {e.iteration} over the board",
    ev.TaskNoted: "Task {e.task_id} got a note",
    ev.TaskUpdated: "Task {e.task_id} is now {state}",
    ev.ThreadFailed: "The thread failed: {e.error:.200}",
    ev.ThreadOpened: "{e.agent_id} began a thread",
    ev.WaitExpired: "{tool} reached its time",
}


def tool_names(events: Sequence[Event]) -> dict[str | None, str]:
    """By call id, those of calls that were asked again included."""
    names: dict[str | None, str] = {}
    for event in events:
        if type(event) is ev.GenerationCompleted:
            for request in event.tool_calls:
                names[request.id] = request.name
        elif type(event) is ev.StepsBegan:
            names.update({step.id: step.name for step in event.steps})
        elif type(event) is ev.ApprovalRequested:
            names[event.call_id] = event.name
        elif type(event) is ev.CallDoubted and event.new_id:
            names[event.new_id] = names.get(event.call_id, "A call")
        elif type(event) is ev.ExecutionForked:
            names.update({new: names[old] for old, new in event.renamed.items() if old in names})
    return names


def decision(event: Event) -> str | None:
    """If the event ended a call's wait on a person, how."""
    by = f" by {who}" if (who := getattr(event, "by", None)) else ""
    match event:
        case ev.CallApproved():
            return f"Approved{by}" + ("" if event.arguments is None else ", with edited arguments")
        case ev.CallRejected():
            return f"Rejected{by}"
        case ev.CallResolved():
            return _RESOLUTIONS[event.outcome] + by
        case ev.QuestionAnswered():
            return f"Answered{by}"
        case ev.ApprovalExpired():
            return "Expired before anyone decided"
    return None


def _moment(seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (OverflowError, OSError, ValueError):  # a log may hold any number
        return str(seconds)


def _composed(event: Event, tool: str) -> str | None:
    """For the events whose words depend on their fields."""
    match event:
        case ev.StepsBegan(steps=(only,)):
            return f"Step: {only.name}"
        case ev.StepsBegan():
            names = list(dict.fromkeys(step.name for step in event.steps))
            lead = "The first of " if event.until == "first" else ""
            more = ", …" if names[3:] else ""
            return f"{lead}{len(event.steps):,} steps: {', '.join(names[:3])}{more}"
        case ev.WaitBegan():
            signal = f" for the signal {event.signal}" if event.signal else ""
            until = "" if event.deadline is None else f" until {_moment(event.deadline)}"
            return f"{tool} waits{signal}{until}"
        case ev.MessageSent():
            verb = "interrupted with" if event.interrupt else "sent"
            return f"{event.by or 'The user'} {verb} a message"
        case ev.CallCompleted() if files := len(event.attachments):
            return f"{tool} returned, with {files:,} {'file' if files == 1 else 'files'}"
        case ev.CallFailed(failure="cancelled"):
            return f"{tool} was cancelled"
        case ev.ExecutionHalted(retry_at=float(retry_at)):
            return f"Halted: error, to be tried again at {_moment(retry_at)}"
    return None


def describe(event: Event, tools: Mapping[str | None, str]) -> str:
    tool = tools.get(getattr(event, "call_id", None), "A call")
    if words := _composed(event, tool):
        return words
    if template := _TEMPLATES.get(type(event)):
        state = getattr(event, "reason", None) or getattr(event, "status", "")
        return template.format(e=event, tool=tool, state=state.replace("_", " "))
    if words := decision(event):
        return f"{tool}: {words}"
    return _PLAIN.get(type(event), event.type)
