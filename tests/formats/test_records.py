import json

import pytest

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github import markers
from selfdebug.bot.records import run
from selfdebug.bot.records.store import RunStore, from_json, to_json
from selfdebug.bot.research.learn import samples
from selfdebug.bot.research.solve.problem import Module
from selfdebug.bot.server.database import tables
from selfdebug.bot.server.jobs.engine import Lane
from selfdebug.bot.server.jobs.queue import StopReason
from selfdebug.bot.triggers.handover import Handover
from tests.support.formats import V1, V2, assert_kept

WORDS = {
    "outcome": (run.Outcome, "fixed already_green not_fixed flaky not_reproduced error"),
    "reason": (
        run.Reason,
        "proven unproven passing unsteady rounds budget repeats declined test_outdated cancelled "
        "input config environment model github internal",
    ),
    "remedy": (run.Remedy, "fix pin revert"),
    "verdict": (
        run.Verdict,
        "unusable declined repeated refused still_failing regressed proven not_reproduced "
        "reproduced interrupted",
    ),
    "marker kind": (markers.Kind, "pull status suggestion closing dashboard"),
    "job state": (tables.JobState, "queued running delivering done"),
    "job stop": (StopReason, "cancelled replaced"),
    "job lane": (Lane, "repairs quick"),
    "pull fate": (tables.PullState, "open merged closed withdrawn"),
    "sample kind": (samples.Kind, "solution fix explained"),
    "sample fate": (samples.Fate, "unknown merged closed"),
    "module": (
        Module,
        "prompt-inference signature-conversion example-call-removal requirements error-handling",
    ),
}


@pytest.mark.parametrize("version", [V1, V2])
def test_a_run_record_is_found_and_opens_whole(tmp_path, version):
    data = (version / "record.json").read_bytes()
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/20300102-030405-abcdef.json").write_bytes(data)

    record = RunStore(tmp_path).find("abcdef")

    assert_kept(json.loads(data), json.loads(to_json(record)))


def test_a_first_record_is_migrated_wherever_it_lies():
    alone = from_json((V1 / "record.json").read_bytes(), "r.json")
    nested = Handover.from_json((V1 / "handover.json").read_bytes()).records

    assert nested
    for record in (alone, *nested):
        assert record.format_version == run.FORMAT_VERSION
    assert [(len(one.prompt), one.purpose) for one in alone.exchanges] == [(1, "test"), (1, "fix")]


def test_a_second_records_conversations_open_whole():
    record = from_json((V2 / "record.json").read_bytes(), "r.json")

    assert [(len(one.prompt), one.purpose) for one in record.exchanges] == [
        (2, "test"),
        (2, "fix"),
        (4, "fix"),
        (2, "review"),
        (6, "fix"),
    ]
    last = record.exchanges[-1]
    assert [turn.role for turn in last.prompt] == ["system", "user", *["assistant", "tool"] * 2]
    assert [tool.name for tool in last.offered] == ["shell"]


def test_a_newer_record_asks_for_an_upgrade_whatever_its_shape():
    newer = run.FORMAT_VERSION + 1

    with pytest.raises(SelfdebugError) as refusal:
        from_json(json.dumps({"format_version": newer}).encode(), "r.json")

    assert str(refusal.value) == f"r.json has the newer format {newer}; upgrade selfdebug"


@pytest.mark.parametrize("version", [V1, V2])
def test_the_hand_over_that_a_running_job_left_with_the_engine_opens_whole(version):
    data = (version / "handover.json").read_bytes()

    assert_kept(json.loads(data), json.loads(Handover.from_json(data).to_json()))


@pytest.mark.parametrize("name", WORDS)
def test_every_stored_word_is_still_known(name):
    kind, words = WORDS[name]

    assert set(words.split()) <= {member.value for member in kind}
