"""Finds the attachments for which a provider refuses a thread, so that it can go on without them.

An attachment stays in its thread, so one that is damaged or too large would stop every later turn.
Refusals seldom say which it is. So the latest message's are left out first, then the earlier ones
in their place, and then both. An attachment is known by its place among those of its request.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from treadle.execution.messages import Attachment, Message
from treadle.models.content import media
from treadle.models.content.estimates import count_attachment, count_message

Places = frozenset[int]

_MAX_REMEMBERED = 10_000
_TOO_MUCH = (
    r"HTTP 413|too many (images|documents|files)|many-image|too much media|payload size"
    r"|(at most|maximum of|up to) \d+ (image|pdf)|number of images|request.{0,20}too.large"
)
# The words of a refusal, and the attachments that they point to. The narrowest come first.
_SUSPECTS: dict[str, Callable[[Attachment], bool]] = {
    r"download|fetch|robots\.txt": lambda each: each.url is not None,
    r"pdf|document|\bfile(\b|_data)": lambda each: media.kind_of(each) == "pdf",
    r"audio|video": lambda each: media.kind_of(each) == "recording",
    r"image": lambda each: media.kind_of(each) == "image",
}
_ABOUT_ATTACHMENTS = "|".join(
    [
        *_SUSPECTS,
        _TOO_MUCH,
        r"(mime|media|part).?type|multi.?modal|content(\[\]\.| )type|content.{0,20}be a string"
        r"|invalid message format",
    ]
)


class RefusedMedia:
    """What one model leaves out, by all the attachments of the request that was refused.

    So a verdict holds as its thread grows, and never reaches another thread that shares one file.
    """

    def __init__(self) -> None:
        self._verdicts: dict[int, Places] = {}

    def places_in(self, messages: Sequence[Message]) -> Places:
        if not self._verdicts or media.is_opening(messages):
            return frozenset()
        verdicts = map(self._verdicts.get, reversed(list(_marks(messages))))
        return next(filter(None, verdicts), frozenset())

    def learn(self, messages: Sequence[Message], out: Places, refusal: str) -> bool:
        """Whether there is something else to try, now that leaving `out` these was refused."""
        if not re.search(_ABOUT_ATTACHMENTS, refusal, re.IGNORECASE):
            return False
        hints = (test for words, test in _SUSPECTS.items() if re.search(words, refusal, re.I))
        tests = (*hints, lambda each: media.kind_of(each) != "text")
        too_much = bool(re.search(_TOO_MUCH, refusal, re.IGNORECASE))
        trials = (_next_trial(messages, out, test, too_much) for test in tests)
        return self._note(messages, next((trial for trial in trials if trial != out), frozenset()))

    def learn_overflow(self, messages: Sequence[Message], out: Places) -> bool:
        """Leave out a tool's attachment that is most of the prompt: no summary makes it fit."""
        sizes = [
            (count_attachment(attachment), place)
            for place, (n, attachment) in enumerate(_attachments(messages))
            if messages[n].role == "tool" and place not in out
        ]
        size, place = max(sizes, default=(0, 0))
        is_most = size * 2 > sum(map(count_message, without(messages, out)))
        return is_most and self._note(messages, out | {place})

    def _note(self, messages: Sequence[Message], verdict: Places) -> bool:
        """Remember what to leave out. An empty verdict means that the refusal had another cause."""
        marks = list(_marks(messages))
        if not marks or media.is_opening(messages):
            return False
        # Replaced and never changed, since other threads may be reading it.
        self._verdicts = dict([*self._verdicts.items()][-_MAX_REMEMBERED:]) | {marks[-1]: verdict}
        return bool(verdict)


def without(messages: Sequence[Message], out: Places) -> Sequence[Message]:
    """The messages, with words in place of the attachments that are left `out`."""
    if not out:
        return messages
    places = itertools.count()
    return [media.leave_out(message, lambda _: next(places) in out) for message in messages]


def _next_trial(
    messages: Sequence[Message], out: Places, suspect: Callable[[Attachment], bool], too_much: bool
) -> Places:
    """What to leave out next, which is `out` again once every suspect is among those."""
    owners = {place: n for place, (n, each) in enumerate(_attachments(messages)) if suspect(each)}
    last = max(owners.values(), default=0)
    latest = {place for place, n in owners.items() if n == last}
    earlier = owners.keys() - latest
    if not earlier <= out and (too_much or latest <= out):
        return (out - latest) | earlier
    return out | latest


def _attachments(messages: Sequence[Message]) -> Iterator[tuple[int, Attachment]]:
    """Each attachment, with the index of its message."""
    return ((n, each) for n, message in enumerate(messages) for each in message.attachments)


def _marks(messages: Sequence[Message]) -> Iterator[int]:
    """For each attachment, a hash of it and of all those before it."""
    mark = 0
    for _, each in _attachments(messages):
        mark = hash((mark, each.media_type, each.url, each.data))
        yield mark
