"""Says in a line what an event was."""

from collections.abc import Mapping, Sequence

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
    ev.GenerationFailed: "The model call failed",
    ev.GenerationLost: "The model call was cut off",
    ev.HaltRequested: "A halt was asked for",
    ev.HistoryAdded: "The session's history was added",
    ev.LimitsChanged: "Limits changed",
    ev.QuestionAsked: "Asked the user",
    ev.ResumeRequested: "A resume was asked for",
    ev.TaskStateUpdated: "The board was recorded",
    ev.TasksScheduled: "Tasks were scheduled",
    ev.ThreadCancelled: "The thread was cancelled",
    ev.ThreadCompleted: "Answered",
    ev.ThreadFailed: "The thread failed",
}
# Filled in with the event as `e`, the name of its call as `tool`, and its reason or status.
_TEMPLATES: dict[type[Event], str] = {
    ev.AgentAssigned: "{e.agent_id} took over",
    ev.ApprovalRequested: "{e.name} waits for approval",
    ev.ArtifactAdded: "{tool} attached {e.name}",
    ev.AttemptFailed: "An attempt with {e.model} failed",
    ev.CallCompleted: "{tool} returned",
    ev.CallDoubted: "{tool} is in doubt",
    ev.CallFailed: "{tool} failed",
    ev.CallNotRun: "{tool} did not run, as its drive ended",
    ev.CallStarted: "{tool} started",
    ev.ChecksDecided: "Checks at {e.stage}: {e.action}",
    ev.ExecutionHalted: "Halted: {state}",
    ev.GenerationCompleted: "{e.model} replied",
    ev.GenerationStarted: "{e.agent_id} called {e.model}",
    ev.TaskCreated: "Task {e.task_id} was created",
    ev.TaskIterationStarted: "Turn {e.iteration} over the board",
    ev.TaskNoted: "Task {e.task_id} got a note",
    ev.TaskUpdated: "Task {e.task_id} is now {state}",
    ev.ThreadOpened: "{e.agent_id} began a thread",
}


def tool_names(events: Sequence[Event]) -> dict[str | None, str]:
    """By call id, those of calls that were asked again included."""
    names: dict[str | None, str] = {}
    for event in events:
        if type(event) is ev.GenerationCompleted:
            for request in event.tool_calls:
                names[request.id] = request.name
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


def describe(event: Event, tools: Mapping[str | None, str]) -> str:
    tool = tools.get(getattr(event, "call_id", None), "A call")
    if template := _TEMPLATES.get(type(event)):
        state = getattr(event, "reason", None) or getattr(event, "status", "")
        return template.format(e=event, tool=tool, state=state.replace("_", " "))
    if words := decision(event):
        return f"{tool}: {words}"
    return _PLAIN.get(type(event), event.type)
