import json
import subprocess
import sys
import zipfile

import pytest

from tests.support.indexes import index_server

TASK = "Write a function that doubles a number."
RIGHT = "def double(n):\n    return 2 * n\n"


def reply(code, packages="None"):
    return (
        f"### Reasoning\nPonder.\n\n### Requirements\n{packages}\n\n### Code\n```python\n{code}```"
    )


def solve(selfdebug, *args, **env):
    return selfdebug("solve", TASK, *selfdebug.sandbox, *selfdebug.scripted, *args, **env)


def test_code_is_debugged_with_only_the_last_attempt_in_view(selfdebug, model, tmp_path):
    tests = tmp_path / "tests.py"
    text = "from mymod import double\r\ndef test_negative():\r\n    assert double(-1) == -2\r\n"
    tests.write_text(text, encoding="utf-16")
    first, second = "def double(n):\n    return n + 7\n", "def double(n):\n    return abs(2 * n)\n"
    model.will_reply(reply(first), reply(second), reply(RIGHT + "\nprint(double(input()))\n"))

    done = solve(selfdebug, "--example", "double(3) == 6", "--tests", tests)

    assert (done.returncode, done.stdout) == (0, RIGHT)
    assert "Its signature: double(arg_int: int)" in model.prompts[0]
    assert first in model.prompts[1] and "The left side is 10" in model.prompts[1]
    assert second in model.prompts[2] and first not in model.prompts[2]
    assert "Ponder" not in model.prompts[2]
    [record] = json.loads(selfdebug("runs", "--json").stdout)
    assert [each["verdict"] for each in record["rounds"]] == ["still_failing"] * 2 + ["proven"]
    subprocess.run(["git", "apply"], input=record["patch"].encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "solution.py").read_text() == RIGHT


def test_it_gives_up_after_five_debugging_attempts(selfdebug, model):
    model.will_reply("I would rather not.", *[reply("import os\nos._exit(0)\n")] * 6)

    done = solve(selfdebug, "--example", "double(3) == 6", "--json")

    record = json.loads(done.stdout)
    assert (done.returncode, record["outcome"], record["code"]) == (1, "not_fixed", "")
    assert (len(record["rounds"]), model.unused) == (6, 1)


def test_a_fresh_start_sends_the_task_alone(selfdebug, model):
    model.will_reply(*(reply(f"def double(n):\n    return {n}\n") for n in (1, 2)), reply(RIGHT))

    solve(selfdebug, "--example", "double(3) == 6", "--fresh-start-after", 2)

    assert model.prompts[2] == model.prompts[0] != model.prompts[1]


@pytest.mark.parametrize(
    ("flags", "afresh", "temperatures"),
    [((), True, [0.2, 0.2, 0.8, 0.8]), (("--no-fresh-start",), False, [0.2] * 4)],
)
def test_code_that_comes_back_the_same_is_dropped_and_sampling_widens(
    selfdebug, model, flags, afresh, temperatures
):
    bodies = ("return 1", "return 1  # Corrected.", "return 2", "return 2 * n")
    model.will_reply(*(reply(f"def double(n):\n    {body}\n") for body in bodies))

    done = solve(selfdebug, "--example", "double(3) == 6", "--json", *flags)

    assert json.loads(done.stdout)["rounds"][1]["verdict"] == "repeated"
    assert (model.prompts[2] == model.prompts[0]) == afresh
    assert [request["temperature"] for request in model.requests] == temperatures


def test_a_period_for_fresh_starts_that_are_off_is_refused(selfdebug, model):
    done = solve(
        selfdebug, "--example", "double(3) == 6", "--no-fresh-start", "--fresh-start-after=2"
    )

    assert "not both" in done.stderr and not model.requests


def test_allowed_packages_are_installed_for_the_code_that_uses_them(selfdebug, model, tmp_path):
    wheel = tmp_path / "natsort-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("natsort.py", "TWO = 2")
        info = "natsort-1.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: natsort\nVersion: 1")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{info}/RECORD", "")
    uses = "import natsort\ndef double(n):\n    return natsort.TWO * n\n"
    model.will_reply(reply("import pytz\n" + RIGHT), reply(uses, "natsort, unheard-of"))

    with index_server(is_private=False) as index:
        index.publish("natsort", wheel)
        urls = dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"{index.url}/simple")
        done = solve(selfdebug, "--example", "double(3) == 6", "--json", **urls)

    record = json.loads(done.stdout)
    assert (record["code"], record["requirements"]) == (uses, ["natsort"])
    assert "pytz could not be installed" in model.prompts[1]
    assert not any("unheard" in path for _, path, _ in index.seen)


def test_a_mistyped_file_is_not_taken_for_the_task(selfdebug):
    done = selfdebug("solve", "taks.md", "--example", "double(3) == 6")

    assert done.returncode == 2 and "there is no file taks.md" in done.stderr


def test_help_loads_neither_the_model_client_nor_the_sandbox():
    code = "import sys, selfdebug.bot.cli.bench; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert {"openai", "docker", "selfdebug.sandbox.prepare"}.isdisjoint(loaded)
