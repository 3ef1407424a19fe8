"""Runs the seeds that have followers and client tools, and breaks each of their rules."""

from collections import Counter
from itertools import islice

import pytest

from tests.simulation import simulate
from tests.simulation.sabotage import is_caught
from tests.simulation.themes import followed_seeds
from treadle import MAIN_THREAD_ID
from treadle.runtime import following
from treadle.runtime.drive.async_store import AsyncStore
from treadle.runtime.following import Follower
from treadle.runtime.live.inbox import Inbox
from treadle.runtime.plan.environment import Environment
from treadle.stores.batches import head_after

_MUST_HAPPEN = {
    *(f"follower {what}" for what in ("ended", "left", "cancelled", "came back", "waits on")),
    *("follower given a TextDelta", "write amid a read", "decision amid a read"),
}
_RARE = {
    *("follower came too soon", "follower given a TextReset", "text withheld from a follower"),
    "client tool started",
}


@pytest.mark.parametrize(
    ("seeds", "wanted"),
    [
        pytest.param(10, _MUST_HAPPEN, id="common"),
        pytest.param(150, _RARE, id="rare", marks=pytest.mark.slow),
    ],
)
def test_no_follower_is_wronged(seeds, wanted, store):
    outcomes = [simulate(seed, store) for seed in islice(followed_seeds(), seeds)]
    assert {each.seed: each.violations[0] for each in outcomes if each.violations} == {}
    counts = sum((each.counts for each in outcomes), Counter())
    assert wanted - counts.keys() == set()


def test_a_seed_with_followers_gives_the_same_run(store):
    seed = next(followed_seeds())
    assert simulate(seed, store).story == simulate(seed, store).story


def take_any_commit(real, follower):
    if follower._must_read or not follower._commits:
        return None
    commit = follower._commits.popleft()
    follower.row = commit.summary or follower.row
    return [*map(following.without_unchecked_text, commit.events)]


def hand_over_refused_commits(real, link, items):
    real(link, items)
    for item in items:
        if item.error:
            link._tell(item.work.id, head_after(item.work), item.commit)


def ignore_a_bare_head(real, follower, head, commit):
    if commit:
        real(follower, head, commit)


def keep_the_old_row(real, follower):
    row, events = follower.row, real(follower)
    follower.row = row
    return events


def end_without_a_last_look(real, follower):
    async def nothing():
        return []

    return nothing() if follower.row.finished else real(follower)


def show_unchecked_text(real, event):
    return event


def leave_out_resets(real, inbox, piece):
    return (delta for delta in real(inbox, piece) if delta.type != "TextReset")


def offer_to_any_thread(real, environment, setup, thread_id):
    return real(environment, setup, MAIN_THREAD_ID)


SABOTAGE = {
    "any commit": ("follow", "out of turn", Follower, "_next_commit", take_any_commit),
    "refused": ("follow", "not committed", AsyncStore, "_append_all", hand_over_refused_commits),
    "a bare head": ("follow", "left behind", Follower, "_on_head", ignore_a_bare_head),
    "an old row": ("follow", "does not end", Follower, "_next_commit", keep_the_old_row),
    "no last look": ("follow", "too soon", Follower, "_read", end_without_a_last_look),
    "unchecked": ("follow", "unchecked", following, "without_unchecked_text", show_unchecked_text),
    "no reset": ("delta", "does not begin", Inbox, "_unseen", leave_out_resets),
    "any thread": ("client", "client tool", Environment, "for_thread", offer_to_any_thread),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("name", SABOTAGE)
def test_the_simulator_catches_it(name, store, monkeypatch):
    assert is_caught(None, *SABOTAGE[name], store, monkeypatch, seeds=followed_seeds())
