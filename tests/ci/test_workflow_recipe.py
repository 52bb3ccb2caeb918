"""A repo whose tests run only as its workflow says, from red to a proven pull request."""

import json
from dataclasses import replace

import pytest

from selfdebug.bot.config import Config
from selfdebug.bot.github import markers
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.loop import repair
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.triggers.conditions import config_under
from selfdebug.sandbox.contract import Isolation
from tests.support.model import call, edit
from tests.support.repos import make_repo, write_files

CI = ".github/workflows/ci.yml"
WORKFLOW = """
    name: CI
    on: push
    jobs:
      test:
        runs-on: ubuntu-latest
        strategy:
          matrix:
            region: [north, south]
        defaults:
          run:
            working-directory: shop
        env:
          CENTS: 100
          TOKEN: ${{ secrets.TOKEN }}
        steps:
          - uses: actions/checkout@v6
          - name: Install the rates
            run: |
              python tools/pack_rates.py ${{ matrix.region }}
              pip install --no-index rates-1-py3-none-any.whl
            working-directory: .
          - run: python -m unittest
"""
SHOP = {
    CI: WORKFLOW,
    "tools/pack_rates.py": """
        import sys, zipfile

        percent = {"north": 0, "south": 20}[sys.argv[1]]
        with zipfile.ZipFile("rates-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("rates.py", f"PERCENT = {percent}")
            facts = "Metadata-Version: 2.1\\nName: rates\\nVersion: 1"
            wheel.writestr("rates-1.dist-info/METADATA", facts)
            wheel.writestr("rates-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            wheel.writestr("rates-1.dist-info/RECORD", "")
        """,
    "shop/prices.py": """
        import rates


        def with_tax(cents):
            return cents - cents * rates.PERCENT // 100
        """,
    "shop/test_prices.py": """
        import os, unittest

        import rates
        from prices import with_tax


        class Prices(unittest.TestCase):
            def test_tax(self):
                self.assertEqual(with_tax(int(os.environ["CENTS"])), 100 + rates.PERCENT)
        """,
}
RED = f"""F
{"=" * 70}
FAIL: test_tax (test_prices.Prices.test_tax)
{"-" * 70}
Traceback (most recent call last):
AssertionError: 80 != 120

{"-" * 70}
Ran 1 test in 0.001s

FAILED (failures=1)
"""
JOB = {"command": "python -m unittest", "matrix": {"region": "south"}, "python": None}
TAXED = "    return cents {} cents * rates.PERCENT // 100"
FIX = edit("shop/prices.py", TAXED.format("-"), TAXED.format("+"), "The tax is taken off.")
BROKEN = WORKFLOW.replace("python tools/pack_rates.py", "python tools/gone.py")


def test_the_failed_job_is_the_recipe_now_and_for_later_proofs(
    github, model, bot, settings, tmp_path
):
    repo = github.create_repo("acme/shop", SHOP)
    model.will_reply(FIX)

    handover = bot.run(repo, repo.fail_ci(RED, **JOB))

    assert handover.outcome == "fixed", handover.summary
    [pull] = repo.pulls
    assert TAXED.format("+") in repo.read(pull.head, "shop/prices.py")
    marker = markers.read(pull.body)
    config, job = config_under(marker.conditions, Config())
    clone = repo.clone(tmp_path / "clone")
    with Workspace(
        clone, config, settings, job=job, cache_scope=f"{repo.id}#0", own_checkout=False
    ) as later:
        assert tuple(test.id for test in later.baseline().red) == marker.tests


def test_a_failing_step_that_worked_in_ci_reaches_no_programmer(github, model, bot):
    repo = github.create_repo("acme/shop", SHOP | {CI: BROKEN})
    records = []
    model.will_reply(call("decline", reason="The script is gone."))

    handover = bot.run(repo, repo.fail_ci(RED, **JOB), observer=Observer(saved=records.append))

    record = records[-1]
    assert (handover.outcome, record.rounds) == ("not_reproduced", ()), record.message
    [to_mend_the_set_up] = model.prompts
    assert "tools/gone.py" in to_mend_the_set_up


@pytest.mark.bubblewrap
def test_with_no_failed_job_the_guess_takes_over(settings, tmp_path):
    text = "jobs: {a: {container: ci, steps: [run: ./gone.sh, run: make test]}}"
    test = "import unittest\nclass A(unittest.TestCase):\n    def test_it(self): pass"
    repo, said = make_repo(tmp_path / "repo", {CI: text, "test_it.py": test}), []
    settings = replace(settings, isolation=Isolation.BUBBLEWRAP)

    with Workspace(repo, Config(), settings, Observer(say=said.append)) as workspace:
        record = repair(workspace, Task())

    assert record.outcome == "already_green", record.message
    remedies = [line.rpartition("; ")[2] for line in said if "; " in line]
    assert remedies == [
        "trying without the workflow's Python or container",
        "installing as the repo's files suggest",
    ]


@pytest.mark.bubblewrap
def test_tests_that_fail_without_the_workflows_services_cost_no_token(settings, model, tmp_path):
    text = "jobs: {a: {services: {db: {image: postgres}}, steps: [run: python -m pytest]}}"
    repo = make_repo(tmp_path / "repo", {CI: text, "test_it.py": "def test_db():\n    assert 0"})
    settings = replace(settings, isolation=Isolation.BUBBLEWRAP)

    with Workspace(repo, Config(setup=()), settings) as workspace:
        record = repair(workspace, Task())

    assert (record.outcome, record.reason, model.requests) == ("error", "environment", [])
    assert "Docker" in record.message and "`services: {}`" in record.message


def test_doctor_says_where_each_part_comes_from(selfdebug, tmp_path):
    repo = make_repo(tmp_path / "shop", SHOP)
    write_files(repo, {".github/selfdebug.yml": "env: {OWN: 1}"})

    done = selfdebug("doctor", repo, *selfdebug.sandbox, "--json")

    [recipe] = [check for check in json.loads(done.stdout)["checks"] if check["name"] == "recipe"]
    parts = {(part["key"], part["value"]): part["origin"] for part in recipe["parts"]}
    install = "python tools/pack_rates.py north; pip install --no-index rates-1"
    [origin] = [o for (key, value), o in parts.items() if key == "step" and install in value]
    assert origin == f'{CI}, job test, step "Install the rates"'
    assert (parts["directory", "shop"], parts["env", "OWN=1"]) == (f"{CI}, job test", "the config")


def test_a_failed_linter_is_repaired_in_its_steps_folder(github, model, bot):
    step = "{run: ruff check --select F821 ., working-directory: shop}"
    lint = f"jobs: {{lint: {{steps: [run: uv pip install --system ruff, {step}]}}}}"
    files = {CI: lint, "shop/a.py": "TOTAL = COUNT\n", "other/b.py": "LEFT = ALONE\n"}
    files["shop/test_b.py"] = "def test_red_only_here():\n    assert 0\n"
    repo = github.create_repo("acme/shop", files)
    model.will_reply(edit("shop/a.py", "TOTAL = COUNT", "TOTAL = 0", "COUNT is never set."))
    output = "a.py:1:9: F821 Undefined name `COUNT`"

    event = repo.fail_ci(output, name="lint", command="ruff check --select F821 .", python=None)
    handover = bot.run(repo, event)

    assert handover.outcome == "fixed", handover.summary
    assert repo.read(repo.pulls[0].head, "shop/a.py") == "TOTAL = 0\n"
    assert len(handover.records) == 1
