import pytest

from tests.cli.conftest import calls, effects, refund
from treadle_tools.cli.commands import deciding


def test_a_rejection_reaches_the_model_and_stands(treadle, waiting):
    treadle("reject", "t", "--reason", "Too much.", "--by", "manager")
    assert "already been rejected by manager" in treadle(*waiting.command("approve"), status=1).err
    assert treadle(*waiting.command("reject"), "--json").json["changed"] is False
    assert "Too much." in treadle("resume", "shop.py", "t").out
    assert effects() == []


def test_one_of_several_calls_must_be_named(treadle):
    task = calls(refund(200), refund(300), refund(400))
    first, *_ = treadle("run", "shop.py", task, "--id", "t", "--json", status=3).json[
        "pending_approvals"
    ]
    assert first["id"] in treadle("approve", "t", status=2).err
    assert treadle("reject", "t", first["id"], "--json").json["status"] == "halted"
    assert treadle("approve", "t", "--all", "--json").json["status"] == "pending"
    treadle("resume", "shop.py", "t")
    assert sorted(effects()) == ["7 300", "7 400"]


def test_an_edit_is_checked_and_is_what_runs(treadle, waiting):
    assert "still waits" in treadle("approve", "t", "--set", "amount=lots", status=1).err
    treadle("approve", "t", "--arguments", '{"order": "7"}', status=1)
    treadle("approve", "t", "--arguments", "null", status=2)
    treadle("approve", "t", "--set", "amount=110", "--set", "order=8")
    treadle("resume", "shop.py", "t")
    assert effects() == ["8 110"]


def test_an_unused_approval_can_be_withdrawn(treadle, waiting):
    treadle("approve", "t")
    treadle(*waiting.command("reject"), "--withdraw")
    treadle("resume", "shop.py", "t")
    assert effects() == []


def test_a_question_is_answered(treadle):
    task = calls(["ask_user", {"question": "Which order?"}])
    halted = treadle("run", "shop.py", task, "--id", "t", status=3)
    assert "    Which order?\n" in halted.out
    treadle(*halted.command("answer")[:-1], status=2)  # the call's id is not taken as the answer
    treadle("answer", "t", "The blue one.")
    assert "Billing says: The blue one." in treadle("resume", "shop.py", "t").out


def test_cancelling_ends_it_for_good(treadle, waiting):
    assert treadle("cancel", "t", "--json").json["next"] == []
    treadle(*waiting.command("approve"), status=1)
    assert "halted (cancelled)" in treadle("resume", "shop.py", "t", status=3).out
    assert "⊘ billing [sub-1] cancelled" in treadle("show", "t").out


def test_cancelling_a_thread_lets_its_parent_go_on(treadle, waiting):
    treadle("cancel", "t", "--thread", "sub-1")
    assert "cancelled" in treadle("resume", "shop.py", "t", "--json").json["result"]
    assert effects() == []


def test_list_filters(treadle, waiting):
    treadle("run", "shop.py", "hi", "--id", "u", "--session", "s", "--metadata", "team=a")

    def ids(*flags):
        return [row["id"] for row in treadle("list", "--json", *flags).json]

    assert "t   halted (approval_required)" in treadle("list").out
    assert ids() == ["u", "t"]
    assert ids("--status", "halted") == ids("--status", "approval_required") == ["t"]
    assert ids("--session", "s") == ids("--metadata", "team=a") == ids("--limit", 1) == ["u"]


@pytest.mark.parametrize("verb", ["approve", "reject"])
def test_deciding_all_calls_does_not_list_them_once_for_each(treadle, monkeypatch, verb):
    treadle("run", "shop.py", calls(*[refund(200 + n) for n in range(20)]), "--id", "t", status=3)
    listings, real = [], deciding.open_calls
    monkeypatch.setattr(deciding, "open_calls", lambda each: listings.append(1) or real(each))
    out = treadle(verb, "t", "--all").out
    assert all(f'"amount": {200 + n}' in out for n in range(20))
    assert 0 < len(listings) < 5
