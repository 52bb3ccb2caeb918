import json
import signal
import subprocess
import threading
from xml.etree import ElementTree

import pytest

from selfdebug.bot.cli.bench import COMMANDS
from selfdebug.bot.config import load_config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.research.bench.datasets import SETS, load, pick
from tests.support.runs import PROGRAM
from tests.support.shared import SHARED

STUB = 'from math import floor\ndef double(n):\n    """Twice n."""\n'
ASSERTS = ["assert double(1) == 2", "assert double(5) == 10"]
CHECK = "def check(candidate):\n    assert True\n    assert candidate(1) == 2\n"
ROW = {
    "prompt": STUB,
    "entry_point": "double",
    "test": CHECK + "    assert candidate(5) == 10\n",
    "canonical_solution": "    return 2 * n\n",
}
MBPP = {"text": "Double it.", "code": "def double(n):\r\n\treturn 2 * n", "test_list": ASSERTS}
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self): " + ASSERTS[1]


def reply(value):
    return f"```python\ndef double(n):\n    return {value}\n```"


RIGHT, WRONG = reply("2 * n"), reply("n + 1")


def write(folder, count, row=ROW):
    lines = (json.dumps({"task_id": f"T/{n}", **row}) + "\n" for n in range(count))
    (folder / "data.jsonl").write_text("".join(lines))
    return folder / "data.jsonl"


def flags(selfdebug, data):
    return ["--data", data, "--jobs", 1, "--json", *selfdebug.sandbox, *selfdebug.scripted]


def bench(selfdebug, name, data, *more):
    done = selfdebug("bench", name, *flags(selfdebug, data), *more)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_run_is_scored_by_attempt_and_tunes_the_bot(selfdebug, model, tmp_path):
    for wrong in [0] * 4 + [1] * 2:
        model.will_reply(*[WRONG] * wrong, reply("floor(2 * n)"))
    model.will_reply(WRONG, WRONG, WRONG, WRONG, WRONG, WRONG, WRONG, WRONG, RIGHT)
    data, more = write(tmp_path, 9), ["--rounds", 3, "--out", tmp_path / "out", "--tune", tmp_path]

    report = bench(selfdebug, "humaneval", data, *more)

    assert (report["tasks"], report["solved"], report["tests_seen"]) == (9, 7, 5)
    assert [each["normalised"] for each in report["attempts"]] == [4 / 9, 2 / 5, 1 / 3]
    assert report["first_attempt_pass_at"]["1"]["value"] == pytest.approx(4 / 9)
    assert report["results"][4]["seen"] == [ASSERTS[1]]
    assert (report["unseen"]["tests"], report["unseen"]["tests_passed"]) == (13, 13)
    assert report["usage"]["prompt_tokens"] == model.usage.prompt_tokens
    assert load_config(tmp_path).fresh_start_after == report["fresh_start_after"] == 5
    assert ElementTree.parse(tmp_path / "out/attempts.svg").findall("{*}polyline")
    as_table = [flag for flag in flags(selfdebug, data) if flag != "--json"]
    assert "Solved 7 of 9" in selfdebug("bench", "humaneval", *as_table, *more).stdout


def test_what_a_fresh_start_solves_is_counted_apart_from_debugging(selfdebug, model, tmp_path):
    model.will_reply(RIGHT, WRONG, RIGHT, WRONG, WRONG, RIGHT)

    report = bench(selfdebug, "humaneval", write(tmp_path, 3))

    assert (report["solved"], report["solved_afresh"]) == (3, 1)


def test_held_out_tests_give_no_feedback_and_still_count(selfdebug, model, tmp_path):
    model.will_reply(reply(0), WRONG, RIGHT)
    data = write(tmp_path, 1, ROW | {"test": CHECK, "test_case_list": ASSERTS})

    report = bench(selfdebug, "humaneval-et", data, "--hold-out", "--samples", 2)

    assert [each["solved"] for each in report["results"]] == [False, True]
    assert [report["pass_at"][k]["value"] for k in "12"] == [0.5, 1]
    assert report["unseen"]["pass_at_1"]["value"] == 0.5
    assert not any("double(5)" in prompt for prompt in model.prompts)


def test_a_repair_starts_from_the_bug_and_its_error(selfdebug, model, tmp_path):
    model.will_reply(RIGHT)
    data = write(tmp_path, 1, ROW | {"buggy_solution": "    return n * n\n"})

    assert bench(selfdebug, "humanevalfix", data)["solved"] == 1
    assert "return n * n" in model.prompts[0] and "The left side is 1" in model.prompts[0]


def test_modules_can_be_switched_off(selfdebug, model, tmp_path):
    model.will_reply(reply("2 * n\nprint(double())"), reply("2 * n\nimport pytz"))
    modules = "prompt-inference signature-conversion example-call-removal requirements"
    off = [f"--without={module}" for module in [*modules.split(), "error-handling"]]

    report = bench(selfdebug, "mbpp", write(tmp_path, 1, MBPP), "--rounds", 2, *off)

    assert report["solved"] == 0
    assert "Reasoning" not in model.prompts[0] and model.prompts[0].endswith("double(1)")
    assert model.prompts[1].endswith("argument: 'n'\n```")


def test_an_interrupt_or_a_fault_loses_no_finished_sample(selfdebug, model, tmp_path):
    asked, release = threading.Event(), threading.Event()
    model.will_reply(RIGHT, lambda prompt: asked.set() or (release.wait(300) and RIGHT))
    data, out = write(tmp_path, 3), ["--out", tmp_path / "out"]
    command = [PROGRAM, "bench", "humaneval", *map(str, flags(selfdebug, data) + out)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert asked.wait(300)
        process.send_signal(signal.SIGTERM)
        partial = json.loads(process.communicate()[0])
    release.set()
    assert (process.returncode, partial["tasks"], partial["interrupted"]) == (130, 1, True)

    model.will_reply(RIGHT).will_fail(401)
    failed = selfdebug(*command[1:])
    assert failed.returncode == 2 and "resume with --out" in failed.stderr

    refused = selfdebug(*command[1:], "--samples", 2)
    assert "temperature 0.2, not 0.8; give that flag as it was" in refused.stderr
    assert "nan is not a finite number" in selfdebug(*command[1:], "--temperature", "nan").stderr

    model.will_reply(*[RIGHT] * 4)
    report = bench(selfdebug, "humaneval", data, *out, "--samples", 2, "--temperature", 0.2)
    assert [each["solved"] for each in report["results"]] == [True] * 6


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"task_id": "T/0"}, "used before"),
        ({"prompt": 3}, "`prompt` is not text"),
        ({"prompt": " "}, "`prompt` is empty"),
        ({"test": "def check(:"}, "as Python"),
        ({"test": "pass"}, "def check"),
        ({"test": "def check(f): assert True"}, "no test"),
    ],
)
def test_a_malformed_task_is_reported_with_its_line(tmp_path, change, cause):
    data = write(tmp_path, 2)
    data.write_text(data.read_text() + json.dumps({"task_id": "x", **ROW, **change}))

    with pytest.raises(SelfdebugError, match=f"line 3: .*{cause}"):
        load("humaneval", data)


def test_asserts_of_mbpp_et_that_are_not_python_are_left_out(tmp_path):
    row = MBPP | {"test_list": [*ASSERTS, "assert double(0) == No solution"]}

    assert load("mbpp-et", write(tmp_path, 1, row))[0].tests == tuple(ASSERTS)


def test_another_set_is_not_taken_for_one_bad_line(tmp_path):
    with pytest.raises(SelfdebugError, match="name the set that this file holds"):
        load("humaneval", write(tmp_path, 1, MBPP))


def test_bigcodebench_tasks_name_their_cases_and_packages(tmp_path):
    row = ROW | {"complete_prompt": f"import yaml\n{STUB}", "test": UNITTEST}

    [problem] = load("bigcodebench", write(tmp_path, 1, row))

    assert (problem.tests, problem.packages) == (("T.test",), {"pyyaml"})
    assert problem.pins.python == "3.10" and "pyyaml==6.0.1" in problem.pins.constraints.split()
    assert [command.name for command in COMMANDS] == list(SETS)


def test_a_seeded_sample_grows_with_its_limit():
    assert set(pick(range(99), 5, 1)) < set(pick(range(99), 9, 1))
    assert pick(range(99), 3, None) == [0, 1, 2] != pick(range(99), 3, 1)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "file", "count"),
    [("humanevalfix", "HumanEvalFix-python.jsonl", 164), ("mbpp", "MBPP-sanitized.json", 427)],
)
def test_published_files_load(name, file, count):
    assert len(load(name, SHARED / f"data/benchmarks/{file}.gz")) == count
