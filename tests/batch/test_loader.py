import copy
import dataclasses
import datetime
import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

from treadle_tools.batch import (
    BadRowsError,
    BatchError,
    StorageTaskResult,
    Task,
    TaskLoader,
    TaskStatus,
)


@pytest.fixture
def numbered(tmp_path):
    def load(count, **options):
        rows = [{"task_id": n, "q": f"q{n}", "ground_truth": n} for n in range(count)]
        (tmp_path / "tasks.json").write_text(json.dumps(rows))
        return TaskLoader(Task, tmp_path / "tasks.json", **options)

    return load


def counts(loader):
    return loader.get_pending_count(), loader.get_running_count(), loader.get_completed_count()


def test_next_gives_a_task_a_list_or_none(numbered):
    loader = numbered(4)
    assert loader.next().task_id == 0
    assert [task.task_id for task in loader.next(2)] == [1, 2]
    assert [task.task_id for task in loader.next(5)] == [3]
    assert loader.next() is loader.next(2) is None
    assert (len(loader), counts(loader)) == (4, (0, 4, 0))
    assert loader.get_task_by_id("2") is loader.get_task_by_id(2) is loader.tasks[2]
    with pytest.raises(ValueError, match="1 or more"):
        loader.next(0)


def test_each_result_is_collected_once_whatever_its_id_type_or_agent(numbered):
    loader, results = numbered(4), [{"a": 1}, "text", None, {1, 2}]
    for task, result in zip(loader, results, strict=True):
        task.set_result(result)
    loader.tasks[0].assign_to_agent(0)
    assert loader.get_uncollected_completed_count() == 4
    collected = loader.get_task_results()
    assert [each["result"] for each in collected] == results
    assert collected[0].pop("created_at").tzinfo is datetime.UTC
    expected = {"id": 0, "agent_id": 0, "context": {"q": "q0"}, "ground_truth": 0}
    assert collected[0] == {**expected, "result": {"a": 1}}
    assert loader.get_task_results() == []
    loader.reset_all()
    loader.next().set_result("again")
    assert [each["result"] for each in loader.get_task_results()] == ["again"]


def test_a_result_has_attributes_and_is_still_a_dict(numbered):
    loader = numbered(1)
    loader.next().set_result("done")
    (result,) = loader.get_task_results()
    assert isinstance(result, StorageTaskResult) and isinstance(result, dict)
    assert (result.id, result.context, result.result) == (0, {"q": "q0"}, "done")
    result.result = "mended"
    assert json.loads(json.dumps(result, default=str))["result"] == "mended"
    assert pickle.loads(pickle.dumps(result)).created_at == copy.deepcopy(result)["created_at"]
    assert not hasattr(result, "score")


def test_the_shuffle_comes_before_the_cut(numbered):
    def sample(seed):
        return [task.task_id for task in numbered(100, shuffle=True, max_tasks=5, seed=seed)]

    assert sample(1) == sample(1) != sample(2)
    assert len(sample(1)) == 5 and max(sample(1)) > 4
    assert numbered(9, max_tasks=2).get_task_by_id(2) is None
    assert len(numbered(3, max_tasks=0)) == 0


def test_the_loader_agrees_with_its_tasks_after_any_moves(numbered):
    loader, chance = numbered(12), random.Random(0)
    for _ in range(1500):
        task, pending = chance.choice(loader.tasks), loader.get_tasks_by_status("pending")
        match chance.randrange(20):
            case 0:
                loader.reset_all()
            case 1 | 2 | 3:
                task.status = chance.choice(list(TaskStatus))
            case 4 | 5 | 6 | 7:
                task.reset()
            case 8 | 9 | 10:
                task.set_result(1)
            case _:
                assert loader.next() is (pending[0] if pending else None)
        assert counts(loader) == tuple(len(loader.get_tasks_by_status(s)) for s in TaskStatus)


def test_threads_take_and_collect_each_task_once(numbered):
    loader = numbered(2000)

    def work(_):
        collected = []
        for task in loader:
            task.set_result(1)
            collected += loader.get_task_results()
        return collected

    with ThreadPoolExecutor(8) as pool:
        ids = [each["id"] for collected in pool.map(work, range(8)) for each in collected]
    assert sorted(ids) == list(range(2000))
    assert counts(loader) == (0, 0, 2000)


def test_a_copy_of_a_task_does_not_move_the_loader(numbered):
    loader = numbered(1)
    task = loader.next()
    for twin in (copy.copy(task), copy.deepcopy(task), pickle.loads(pickle.dumps(task))):
        assert twin == task and twin.get_task_context() == {"q": "q0"}
        twin.set_result(1)
    assert counts(loader) == (0, 1, 0)


MAKERS = {
    "dataclass": dataclasses.dataclass,
    "dataclass with slots": dataclasses.dataclass(slots=True),
    "attrs": attrs.define,
    "attrs without slots": attrs.define(slots=False),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_subclass_gets_typed_fields_and_keeps_the_others(tmp_path, maker):
    @MAKERS[maker]
    class Order(Task):
        ground_truth: bool
        amount: float
        due: datetime.date
        tags: list[int]
        count: int = 1

    path = tmp_path / "orders.csv"
    header = "ID,Amount,Due,Tags,Count,Status,ground_truth\n"
    path.write_text(header + '7,2.5,2030-01-31,"[1,2]",,shipped,FALSE\n')
    loader = TaskLoader(Order, path)
    task = loader.next()
    assert (task.task_id, task.ground_truth, task.status) == (7, False, TaskStatus.RUNNING)
    assert task.get_task_context() == {
        "amount": 2.5,
        "due": datetime.date(2030, 1, 31),
        "tags": [1, 2],
        "count": 1,
        "status": "shipped",
    }
    task.set_result("done")
    assert counts(loader) == (0, 0, 1)

    path.write_text(header + '7,"2,5",2030-01-31,[],1,,\n')
    with pytest.raises(BadRowsError, match="line 2: 'Amount' cannot be '2,5'"):
        TaskLoader(Order, path)


def test_the_truth_is_never_in_the_context(tmp_path):
    @dataclasses.dataclass
    class Leaky(Task):
        answer: str

    path = tmp_path / "a.jsonl"
    path.write_text('{"Question": "q", "Answer": "a", "ground_truth": "b"}')
    (task,) = TaskLoader(Task, path, truth_field="answer")
    assert (task.ground_truth, task.get_task_context()) == ("a", {"question": "q"})
    assert task.get_task_context()["Question"] == "q"
    with pytest.raises(BatchError, match="'Answer' is the ground truth"):
        TaskLoader(Leaky, path, truth_field="answer")
    with pytest.raises(BatchError, match=r"No row has the field 'label'.*'Question', 'Answer'"):
        TaskLoader(Task, path, truth_field="label")
