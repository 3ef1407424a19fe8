from tests.cli.conftest import calls, refund
from treadle import TaskExecution, open_store


def test_list_searches_and_counts(treadle):
    def found(*flags):
        return [row["id"] for row in treadle("list", "--json", *flags).json]

    for id, order in {"a": "Ölund", "b": "王小明", "c": "9"}.items():
        treadle("run", "shop.py", calls(refund(order=order)), "--id", id, status=3)
    assert found("-q", "OLUND") == ["a"]
    assert found("--search", "小明", "--tool", "refund", "--agent", "support") == ["b"]
    assert found("--kind", "approval", "--since", "1h", "--mine") == ["c", "b", "a"]
    assert found("--until", "1h") == found("--kind", "doubt") == found("--rehearsal-of", "a") == []
    assert "the newest 1 of 3" in treadle("list", "--limit", 1).err
    assert "No such executions" in treadle("list", "-q", "nobody").out
    assert "--since takes a time" in treadle("list", "--since", "soon", status=2).err
    assert "go with --mine" in treadle("list", "--role", "finance", status=2).err


def test_resume_all_takes_the_filters_of_list(treadle):
    with open_store("treadle.db") as store:
        for id, input in {"a": "Oslo", "b": "Bergen", "c": "Oslo", "d": "Bergen"}.items():
            execution = TaskExecution.from_task(input, id=id)
            if id in "ab":
                execution.halt()
            store.save(execution)
    resume = "resume", "shop.py", "--all", "--halted", "paused"
    assert {row["id"] for row in treadle(*resume, "-q", "oslo", "--json").json} == {"a", "c"}
    assert "that matches" in treadle(*resume, "--agent", "nobody").out
    assert [row["id"] for row in treadle(*resume, "--status", "paused", "--json").json] == ["b"]
    assert "go with --all" in treadle("resume", "shop.py", "d", "-q", "x", status=2).err
