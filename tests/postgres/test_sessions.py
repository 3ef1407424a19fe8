"""Numbers come from a sequence, so by themselves they need not commit in order."""

import threading
import time

import psycopg

from tests.postgres.server import query
from treadle import TaskExecution


def test_a_later_task_of_a_session_cannot_commit_before_an_earlier_one(store, url):
    def save(id):
        store.save(TaskExecution.from_task("Hello.", id=id, session_id="s", history="session"))

    def until_blocked(count):
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        while query(url, waiting)[0][0] < count and all(t.is_alive() for t in started):
            time.sleep(0.005)

    started = []
    with psycopg.connect(url) as slow:  # holds up the insert of "first", which has its number
        slow.execute("INSERT INTO treadle_executions (id) VALUES ('first')")
        for count, id in enumerate(("first", "second"), 1):
            started.append(threading.Thread(target=save, args=(id,)))
            started[-1].start()
            until_blocked(count)
        seen_meanwhile = [row.id for row in store.list(session_id="s")]
        slow.rollback()
    for thread in started:
        thread.join()

    assert seen_meanwhile == []
    assert [row.id for row in store.list(session_id="s", oldest_first=True)] == ["first", "second"]
