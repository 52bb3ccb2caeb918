import json
import os
from dataclasses import replace

import pytest

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github import markers
from selfdebug.bot.records.run import (
    Candidate,
    Exchange,
    Message,
    Round,
    Tool,
    ToolCall,
    Usage,
    Verdict,
)
from selfdebug.bot.records.store import RunStore, from_json, to_json
from selfdebug.bot.research.learn.export import samples_of
from selfdebug.bot.research.learn.samples import Fate, read_samples, write_samples
from selfdebug.bot.server.database import tables
from selfdebug.bot.server.database.engine import open_database
from selfdebug.bot.server.settings import ServerSettings
from tests.support.formats import V1
from tests.support.learning_tasks import rows
from tests.support.model import call
from tests.support.records import make_record
from tests.support.repos import write_files
from tests.support.runs import FIX, RIGHT, WRONG


def exchange(reply, asked="Fix it."):
    return Exchange(prompt=(Message("user", asked),), reply=reply, usage=Usage())


def record(*exchanges, **fields):
    proven = Round(number=1, verdict=Verdict.PROVEN, exchanges=exchanges)
    return make_record(rounds=(proven,), **fields)


def test_a_run_gives_the_bots_own_prompts_and_replies_once(learn, repair, model, stats, tmp_path):
    model.will_reply(WRONG, FIX)
    run = repair(stats)
    RunStore(tmp_path).save(run)
    RunStore(tmp_path).save(replace(run, id="again", repo="another/checkout"))
    (tmp_path / "runs/torn.json").write_text("{")

    counts = learn("export", tmp_path / "runs", "--out", tmp_path / "data", "--test-share", 0)

    failed, fixed = read_samples(tmp_path / "data", "train")
    assert (failed.reply, failed.passed, fixed.reply, fixed.passed) == (WRONG, 0, FIX, 1)
    assert failed.bug == fixed.bug and RIGHT in fixed.code and counts["train_tasks"] == 1
    [chat] = rows(tmp_path / "data/train.chat.jsonl")
    assert chat["messages"][2].pop("weight") == 1
    assert chat["messages"][:-1] == model.requests[-1]["messages"]
    assert "torn.json is not valid JSON" in learn.said


def test_a_record_of_the_first_format_is_exported(learn, tmp_path):
    frozen = (V1 / "record.json").read_text()
    # The sample's rounds were never judged, so as it is, it opens and gives nothing.
    judged = frozen.replace('"interrupted"', '"proven"').replace('"the role"', '"user"')
    write_files(tmp_path / "runs", {"frozen.json": frozen, "judged.json": judged})

    learn("export", tmp_path / "runs", "--out", tmp_path / "data", "--test-share", 0)

    [sample] = read_samples(tmp_path / "data", "train")
    assert [turn.content for turn in sample.messages] == ["the content", "the reply"]
    assert (sample.passed, sample.author) == (1, "the model") and "frozen" not in learn.said


def test_each_candidate_of_a_round_gets_its_own_verdict():
    other = Candidate(explanation="Same.", diff="+x = 2", verdict=Verdict.REGRESSED, summary="")
    exchanges = exchange("Same.\nx = 1"), exchange("Same.\nx = 2"), exchange("DECLINE: no")
    best = Round(number=1, verdict=Verdict.PROVEN, explanation="Same.", diff="+x = 1")
    run = make_record(rounds=(replace(best, others=(other,), exchanges=exchanges),))

    samples = samples_of(run, Fate.UNKNOWN, ())

    assert [(each.reply[-1], each.passed) for each in samples] == [("1", 1), ("2", 0)]


def test_secrets_are_removed(learn, tmp_path, monkeypatch):
    token, password = "ghp_" + "a1B2" * 9, "correct-horse-battery"
    monkeypatch.setenv("DATABASE_PASSWORD", password)
    RunStore(tmp_path).save(record(exchange(f"Use {token}.", f"It logs in with {password}.")))

    learn("export", tmp_path / "runs", "--out", tmp_path / "data")

    text = "".join(path.read_text() for path in (tmp_path / "data").iterdir())
    assert "It logs in with" in text and token not in text and password not in text


def test_a_closed_pull_request_counts_as_a_failure(learn, github, stats, tmp_path, monkeypatch):
    repo = github.create_repo("acme/stats", stats)
    monkeypatch.setenv("GITHUB_API_URL", github.api_url)
    monkeypatch.setenv("GITHUB_TOKEN", github.token())
    monkeypatch.setenv("GITHUB_SERVER_URL", github.server_url)
    ends = {"merged": repo.merge, "closed": repo.close, "withdrawn": repo.close, "open": int}
    for name, decide in ends.items():
        body = markers.stamp(markers.Marker(kind="pull", closed=name == "withdrawn"), "")
        repo.push(name, {name: "x"})
        decide(number := repo.open_pull(name, body=body).number)
        url = f"{github.server_url}/acme/stats/pull/{number}"
        RunStore(tmp_path).save(record(exchange(name), id=name, pull_request=url))
    lost = f"{github.server_url}/acme/gone/pull/1"
    RunStore(tmp_path).save(record(exchange("lost"), id="lost", pull_request=lost))

    learn("export", tmp_path / "runs", "--out", tmp_path / "data", "--test-share", 0)

    assert {s.reply: (s.fate, s.verified) for s in read_samples(tmp_path / "data", "train")} == {
        "merged": (Fate.MERGED, True),
        "closed": (Fate.CLOSED, False),
        "withdrawn": (Fate.UNKNOWN, True),
        "open": (Fate.UNKNOWN, True),
        "lost": (Fate.UNKNOWN, True),
    }
    assert "the fate of acme/gone's pull requests is unknown" in learn.said
    assert "acme/stats" not in learn.said


def test_solve_runs_are_told_apart_by_their_titles():
    runs = [record(exchange("x"), repo="solve", cause=None, title=title) for title in "aab"]

    samples = [each for run in runs for each in samples_of(run, Fate.UNKNOWN, ())]

    assert len({each.task for each in samples}) == len({each.bug for each in samples}) == 2


def test_the_apps_finished_runs_come_with_their_fates(learn, tmp_path, monkeypatch):
    monkeypatch.setenv("SELFDEBUG_DATABASE_URL", f"sqlite:///{tmp_path}/app.sqlite")
    flags = "--from-app", "--out", tmp_path / "data", "--test-share", 0
    with pytest.raises(SelfdebugError, match="the app has no database"):
        learn("export", *flags)
    repo = {"repo": "a/b", "repo_id": 1, "private": True}
    with open_database(ServerSettings.from_environ(os.environ)) as app, app.write() as connection:
        job = {"id": "j", "installation": 1, "event": "push", "payload": {}}
        connection.execute(tables.jobs.insert(), repo | job)
        for number, name in enumerate(("merged", "closed", "withdrawn", "going", "torn")):
            text = "{" if name == "torn" else to_json(record(exchange(name)))
            run = {"id": name, "job_id": "j", "event": "push", "started": tables.now()}
            run |= {"outcome": "" if name == "going" else "fixed", "pull_request": name}
            connection.execute(tables.runs.insert(), repo | run | {"record": text})
            pull = {"number": number, "url": name, "fate": name}
            connection.execute(tables.pulls.insert(), repo | pull)

    learn("export", *flags)

    fates = {each.reply: each.fate for each in read_samples(tmp_path / "data", "train")}
    assert fates == {"merged": Fate.MERGED, "closed": Fate.CLOSED, "withdrawn": Fate.UNKNOWN}
    assert "the run torn is not valid JSON" in learn.said


def test_with_no_run_nothing_is_written(learn, tmp_path):
    with pytest.raises(SelfdebugError, match="no run holds a model's attempt"):
        learn("export", "--out", tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_an_agents_conversation_is_one_sample_that_learns_each_of_its_turns(tmp_path):
    token = "ghp_" + "a1B2" * 9
    tools = (Tool("shell", "Runs a command.", {"type": "object"}),)
    prompt, exchanges = (Message("user", "Fix it."),), []
    for n, text in enumerate([f"echo {token}", "echo x = 1", None, "It was wrong."]):
        calls = (ToolCall(str(n), "shell", json.dumps({"text": text})),)
        exchanges.append(replace(exchange(""), prompt=prompt, tool_calls=calls, offered=tools))
        said = (exchanges[-1].conversation[-1], Message("tool", "ok", tool_call_id=str(n)))
        prompt += said if text else (Message("assistant", "[Unused]"), Message("user", "Again."))
    review = replace(exchange("It was wrong. x = 1"), purpose="review")
    proven = Round(number=1, verdict=Verdict.PROVEN, explanation="It was wrong.", diff="+y = 1")
    run = make_record(rounds=(replace(proven, exchanges=(*exchanges, review)),))

    [sample] = samples_of(from_json(to_json(run).encode(), "it"), Fate.UNKNOWN, ())
    write_samples(tmp_path, [sample], 0)

    assert (len(sample.messages), sample.learnt, sample.tools) == (8, [1, 3, 7], tools)
    assert read_samples(tmp_path, "train") == [sample]
    [chat] = read_samples(tmp_path / "train.chat.jsonl", "train")
    assert (chat.messages, chat.learnt, chat.tools) == (sample.messages, [1, 3, 7], tools)
    assert token not in (tmp_path / "train.jsonl").read_text()


def test_a_real_conversation_is_exported_as_the_server_saw_it(
    learn, repair, model, stats, tmp_path
):
    mend = "sed -i 's/(len(values) + 1)/len(values)/' stats.py"
    model.will_reply(call("shell", "Let me look.", command="cat stats.py"))
    model.will_reply(call("shell", command=mend), call("submit", title="Mean", explanation="Off."))
    model.will_review(call("finish", notes=""))
    RunStore(tmp_path).save(repair(stats))

    learn("export", tmp_path / "runs", "--out", tmp_path / "data", "--test-share", 0)

    [chat] = rows(tmp_path / "data/train.chat.jsonl")
    weights = [turn.pop("weight") for turn in chat["messages"] if "weight" in turn]
    assert (chat["messages"][:-1], chat["tools"]) == tuple(
        model.requests[-1][key] for key in ("messages", "tools")
    )
    assert (
        weights == [1, 1] and chat["messages"][-1]["tool_calls"][0]["function"]["name"] == "submit"
    )
