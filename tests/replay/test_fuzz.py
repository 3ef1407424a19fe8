"""Damaged logs raise only our own errors, and whatever loads can be read, stored and resumed.

For a longer run: `TREADLE_FUZZ_SEEDS=100000 pytest tests/replay/test_fuzz.py`.
"""

import json
import os
import random
from collections import Counter
from contextlib import suppress

import anyio

from tests.golden.team import engine, finish
from tests.replay.logs import NAMES, golden, lines_of, read_everything, text_of
from treadle import (
    TaskExecution,
    TreadleError,
    UnreadableLogError,
    open_store,
    read_jsonl,
    to_jsonl,
)

SEEDS = range(int(os.environ.get("TREADLE_FUZZ_SEEDS", "150")))
ODD = [None, True, False, 0, 1, -1, 2**62, 2**64, 1.5, 1e18, "", "x", "\0", [], {}, [1], {"a": []}]


def places(value):
    """Every (container, key) below `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutate_field(rng, target, donors):
    container, key = rng.choice(list(places(target)) or [([0], 0)])
    roll = rng.random()
    if roll < 0.2:
        del container[key]
    elif roll < 0.45:
        container[key] = json.loads(json.dumps(rng.choice(ODD)))
    else:  # a value that is right elsewhere gets past the codec, and so tries the fold
        alike = [c[k] for c, k in places(donors) if k == key] or ODD
        container[key] = json.loads(json.dumps(rng.choice(alike)))


def mutated_events(rng):
    events = [json.loads(line) for line in lines_of(rng.choice(NAMES))]
    donors = [json.loads(line) for line in lines_of(rng.choice(NAMES))] + events
    for _ in range(rng.choice([1, 1, 2, 3])):
        here, there = rng.randrange(len(events)), rng.randrange(len(events))
        match rng.randrange(8):
            case 0:
                events[here], events[there] = events[there], events[here]
            case 1 if len(events) > 1:
                del events[here]
            case 2:
                events.insert(here, json.loads(json.dumps(rng.choice(donors))))
            case 3:
                events.insert(here, json.loads(json.dumps(events[here])))
            case _:
                mutate_field(rng, events[here], donors)
    if rng.random() < 0.9:
        events = [{**event, "seq": seq} for seq, event in enumerate(events, 1)]
    return events[: here + rng.choice([1, 1, 2, 4, 100])]


async def use(team, store, execution):
    read_everything(execution)
    assert TaskExecution.from_definition(execution.definition).events == execution.events
    assert read_jsonl(to_jsonl(execution).encode()).execution.events == execution.events
    if execution.rehearsal_of is None:
        read_everything(execution.fork())
    for event in [e for e in execution.events if e.type == "GenerationStarted"][-1:]:
        with suppress(UnreadableLogError):
            execution.request_at(event.seq)
    await team.verify(execution)
    with suppress(TreadleError):
        await finish(team, execution.copy())
    store.save(execution)
    assert list(store.list()) == [execution.summary]
    store.open_calls()
    store.delete(execution.address)


def fuzz(load):
    team, outcomes = engine(), Counter()

    async def each_seed(store):
        for seed in SEEDS:
            try:
                try:
                    execution = load(random.Random(seed))
                except UnreadableLogError:
                    outcomes["refused"] += 1
                    continue
                await use(team, store, execution)
                outcomes["loaded"] += 1
            except Exception as error:
                error.add_note(f"The seed was {seed}.")
                raise

    with open_store(":memory:") as store:
        anyio.run(each_seed, store)
    assert outcomes["refused"] and outcomes["loaded"]


def test_mutated_events():
    fuzz(lambda rng: read_jsonl("\n".join(map(json.dumps, mutated_events(rng))).encode()).execution)


def test_a_damaged_schema_raises_no_foreign_error():
    events = [json.loads(line) for line in lines_of("fork")]
    events[4]["schema"]["properties"] = True
    with open_store(":memory:") as store:
        anyio.run(use, engine(), store, TaskExecution.from_events(events))


def test_mutated_bytes():
    def load(rng):
        data = bytearray(text_of(rng.choice(NAMES)).encode(rng.choice(["utf-8"] * 3 + ["utf-16"])))
        at = rng.randrange(rng.choice([4, len(data), len(data)]))
        data[at : at + rng.choice([0, 1, 1, 50])] = rng.randbytes(rng.choice([0, 1, 1, 8]))
        return read_jsonl(bytes(data)).execution

    fuzz(load)


def test_mutated_definitions():
    texts = [json.dumps(golden(name).definition) for name in NAMES]

    def load(rng):
        definition = json.loads(rng.choice(texts))
        if rng.random() < 0.3:
            level = rng.choice([definition, definition["threads"], *definition["threads"].values()])
            level[rng.choice(list(level))] = rng.choice([*ODD, object(), float("nan"), "\ud800"])
        else:
            mutate_field(rng, definition, definition)
        return TaskExecution.from_definition(definition)

    fuzz(load)
