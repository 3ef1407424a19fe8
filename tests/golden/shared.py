"""What the golden stores that share large values hold, and what every version must make of it."""

import base64
import hashlib

import anyio

from tests.golden.team import engine, finish
from treadle import Attachment, to_jsonl
from treadle.testing import assert_replays

TEXT = "Read this, é. " * 2400
BYTES = bytes(range(256)) * 13
DATA = base64.b64encode(BYTES).decode()
PDF = Attachment("application/pdf", DATA, name="a.pdf")


def digests(store):
    logs = {row.id: to_jsonl(store.load(row.id)) for row in store.scan(oldest_first=True)}
    return {id: hashlib.sha256(log.encode()).hexdigest() for id, log in logs.items()}


def check(store, pinned_digests):
    team = engine(store)
    assert digests(store) == pinned_digests
    for id in pinned_digests:
        assert_replays(team, store.load(id))
    report = store.repair(dry_run=True)
    assert (report.checked, report.rebuilt, report.unreadable) == (8, [], {})
    assert [call.execution_id for call in store.pending_approvals()] == ["halted", "fork"]
    assert {call.execution_id for call in store.open_calls(kind="wait")} == {"sleeps"}
    assert [(file.size, file.data) for file in store.load("file").artifacts] == [(3328, BYTES)]

    for id in ("asked", "again", "file"):  # the others use the same values
        store.delete(id)
    ids = "halted", "fork", "queued", "long", "sleeps"
    results = [anyio.run(finish, team, store.load(id)).result for id in ids]
    assert results == ["Refunded.", "Refunded.", "A draft.", "A draft.", '["books"]']
    first, *rest = store.load("queued").threads["__main__"].messages
    assert (first.text, first.attachments) == (TEXT, (PDF,))
    assert [message.text for message in rest[1::2]] == ["And then?", "Refund.", "Thanks."]
