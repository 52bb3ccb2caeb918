import pytest

from selfdebug.bot.errors import ModelError
from selfdebug.bot.research.learn.samples import Kind, read_samples
from selfdebug.bot.research.solve.problem import Problem, Report, Result
from selfdebug.bot.research.solve.sandboxes import SandboxPool
from tests.support.learning_tasks import ADD, MULTIPLIES, SUBTRACTS, reply, rows
from tests.support.model import ScriptedModel


@pytest.fixture
def collect(learn, tasks_file, tmp_path, model):
    def run(*args):
        source = ["mbpp", "--data", tasks_file, "--limit", 1, "--test-share", 0]
        served = ["--model", "pupil", "--base-url", model.url]
        return learn("collect", *source, "--out", tmp_path / "data", *served, *args)

    return run


def test_solutions_and_fixes_are_labelled_by_their_tests(collect, model, tmp_path):
    model.will_reply(reply(ADD), reply(SUBTRACTS), reply(SUBTRACTS))
    model.will_reply(reply(ADD, "It subtracts."), reply(MULTIPLIES, "Multiply."))

    counts = collect("--solutions", 3, "--refinements", 2)

    assert {(s.kind, s.code, s.passed) for s in read_samples(tmp_path / "data", "train")} == {
        (Kind.SOLUTION, ADD, 1),
        (Kind.SOLUTION, SUBTRACTS, 0),
        *((kind, ADD, 1) for kind in (Kind.FIX, Kind.EXPLAINED)),
        *((kind, MULTIPLIES, 0.5) for kind in (Kind.FIX, Kind.EXPLAINED)),
    }
    assert (counts["train_verified"], counts["train_failed"]) == (3, 3)
    assert [each["temperature"] for each in model.requests] == [1, 1, 1, 0.8, 0.8]
    assert "assert add(2, 2) == 4: got 0" in model.prompts[-1]
    chats = [row["messages"] for row in rows(tmp_path / "data/train.chat.jsonl")]
    assert [chat[-1]["content"] for chat in chats[1:]] == [reply(ADD), reply(ADD, "It subtracts.")]
    assert chats[1][2] == {"role": "assistant", "content": reply(SUBTRACTS), "weight": 0}


def test_a_run_that_broke_off_asks_only_for_what_it_lacks(collect, model, tmp_path):
    model.will_reply(reply(ADD), reply(ADD))
    with pytest.raises(ModelError):
        collect("--solutions", 3, "--refinements", 0)
    with (tmp_path / "data/notebook.jsonl").open("a") as file:
        file.write('{"key": "torn')
    model.will_reply(reply(SUBTRACTS))

    counts = collect("--solutions", 3, "--refinements", 0)

    assert model.usage.calls == 3 and (counts["train_verified"], counts["train_failed"]) == (1, 1)


def test_a_teacher_elsewhere_gets_its_own_key(collect, model, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-pupil")
    monkeypatch.setenv("SELFDEBUG_TEACHER_KEY", "key-of-the-teacher")
    model.will_reply(reply(SUBTRACTS))

    with ScriptedModel("key-of-the-teacher").will_reply(reply(ADD, "Add.")) as teacher:
        taught = ["--teacher", "wise", "--teacher-url", teacher.url]
        collect("--solutions", 1, "--refinements", 1, *taught)

    assert {s.author for s in read_samples(tmp_path / "data", "train") if s.verified} == {"wise"}


def test_seeded_bugs_need_no_model(learn, tasks_file, tmp_path):
    flags = ["--data", tasks_file, "--out", tmp_path / "data", "--test-share", 0]

    counts = learn("collect", "mbpp", *flags, "--seed-bugs", 2)

    samples = read_samples(tmp_path / "data", "train")
    assert (counts["train_tasks"], counts["train_verified"], counts["train_failed"]) == (2, 8, 0)
    assert all(each.author == "seeded edit" and each.wrong != each.code for each in samples)


def test_tasks_share_an_environment_and_a_new_timeout_tests_again(learn, tmp_path, monkeypatch):
    tasks = [Problem(id=n, text="", tests=(n,), packages=frozenset(n), buggy=n) for n in "ab"]
    prepared, limits, passed = [], [], Report((Result(test=""),))
    monkeypatch.setattr("selfdebug.bot.cli.learn.load", lambda *_: tasks)
    monkeypatch.setattr(SandboxPool, "environment", lambda _, names, pins: prepared.append(names))
    monkeypatch.setattr(SandboxPool, "run", lambda *_, seconds: limits.append(seconds) or passed)
    flags = ["--data", tmp_path, "--out", tmp_path / "data", "--seed-bugs", 1]

    for seconds in (1, 1, 30):
        learn("collect", "bigcodebench", *flags, "--timeout", seconds)

    assert prepared == [{"a", "b"}] * 3 and limits == [1] * 4 + [30] * 4
