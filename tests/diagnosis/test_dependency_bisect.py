"""New releases on an index on loopback turn a repo red."""

from dataclasses import replace

import pytest

from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.history.dependency_bisect import installed_versions, like_red_run
from selfdebug.bot.recorder import Observer, Recorder
from selfdebug.bot.records.run import Outcome, Remedy, Verdict
from selfdebug.bot.records.task import Green, Task
from selfdebug.bot.repair.workspace import Workspace
from tests.support.indexes import index_server, release
from tests.support.model import edit
from tests.support.repos import make_repo, write_files
from tests.support.sandboxes import SITE, make_venv

pytestmark = pytest.mark.slow

SHOP = {
    ".gitignore": ".venv\n",
    "requirements.txt": b"# What the shop needs\r\nrates>=1.0  # taxes\r\ncolours\r\n",
    "shop.py": "import rates\n\n\ndef gross(net):\n    return net + net * rates.tax()\n",
    "test_shop.py": """
        import unittest

        from shop import gross


        class Prices(unittest.TestCase):
            def test_gross(self):
                self.assertEqual(gross(100), 125)
        """,
}
OLD_API, NEW_API = "def tax():\n    return 0.25\n", "def vat():\n    return 0.25\n"
NOTES = "# Changes\n\n## 2.1\nFaster.\n\n## 2.0\n`tax` is now called `vat`.\n\n## 1.1\nTidier.\n"
GREEN = Task(green=Green(versions=("rates==1.0", "colours==1.0", "stranger==1.0")))
ADAPT = edit("shop.py", "    return net + net * rates.tax()", "    return net + net * rates.vat()")
NO_FIX = edit("shop.py", "import rates", "import rates\n\nRETRIES = 2")
RECIPE = {"setup": None, "test": "python -m unittest"}


def break_rates(index):
    release(index, "colours", "2.0")
    release(index, "rates", "1.1", OLD_API)
    for version in ("2.0", "2.1"):
        release(index, "rates", version, NEW_API, notes=NOTES)


@pytest.fixture
def index():
    with index_server(is_private=False) as server:
        release(server, "rates", "1.0", OLD_API)
        release(server, "colours", "1.0")
        yield server


@pytest.fixture
def settings(settings, index, tmp_path):
    write_files(tmp_path, {"pip.conf": f"[global]\nindex-url = {index.url}/simple\n"})
    environ = {name: value for name, value in settings.environ.items() if "INDEX" not in name}
    return replace(settings, environ=environ | {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")})


@pytest.fixture
def shop(tmp_path):
    return make_repo(tmp_path / "shop", SHOP)


def test_the_model_is_told_the_release_and_a_pin_is_the_last_resort(index, shop, model, repair):
    break_rates(index)
    model.will_reply(ADAPT, NO_FIX)

    adapted = repair(shop, GREEN, **RECIPE)

    assert (adapted.outcome, adapted.remedy) == (Outcome.FIXED, Remedy.FIX), adapted.message
    [finding] = adapted.findings
    assert finding.summary.startswith("The release rates 2.0 broke the tests, which pass with 1.1")
    assert finding.summary in model.prompts[0] and "is now called `vat`" in model.prompts[0]
    assert "Tidier" not in model.prompts[0]
    assert {"rates==2.1", "colours==2.0"} <= set(adapted.setting.versions)
    assert not any("stranger" in path for _, path, _ in index.seen)

    pinned = repair(shop, GREEN, rounds=1, **RECIPE)

    assert (pinned.outcome, pinned.remedy) == (Outcome.FIXED, Remedy.PIN), pinned.message
    assert pinned.title == "Pin rates<2.0"
    assert pinned.explanation.startswith("This is a pin, not a fix")
    assert "-rates>=1.0  # taxes\r\n+rates>=1.0,<2.0  # taxes\r\n" in pinned.patch
    assert pinned.caveats == ()


@pytest.mark.extended
def test_a_package_that_another_brings_is_pinned_beside_a_borrowed_environment(
    index, shop, model, repair
):
    release(index, "colours", "1.1", requires=["rates"])
    release(index, "rates", "2.0", NEW_API)
    write_files(shop, {"requirements.txt": "colours\n"})
    packages = {"rates.py": NEW_API, "colours.py": ""}
    packages |= {f"{each}.dist-info/METADATA": "" for each in ("rates-2.0", "colours-1.1")}
    make_venv(shop / ".venv", packages)
    model.will_reply(NO_FIX)
    green = Task(green=Green(versions=("rates==1.0", "colours==1.1")))

    record = repair(shop, green, rounds=1, **RECIPE)

    assert record.setting.setup == ()
    assert (record.outcome, record.remedy) == (Outcome.FIXED, Remedy.PIN), record.message
    assert "+rates<2.0\n colours\n" in record.patch
    assert (shop / ".venv" / SITE / "rates.py").read_text() == NEW_API


@pytest.mark.extended
def test_a_new_package_needs_the_allow_list_and_a_failed_install_is_feedback(
    index, shop, model, repair
):
    write_files(shop, {"requirements.txt": "colours\n"})
    adds, too_new = (edit("requirements.txt", "colours", f"colours\nrates{v}") for v in ("", ">9"))
    write_files(
        shop,
        {"shop.py": "def gross(net):\n    import rates\n\n    return net * (1 + rates.tax())\n"},
    )
    model.will_reply(adds, too_new, adds)

    refused = repair(shop, rounds=1, **RECIPE)

    assert refused.outcome == Outcome.NOT_FIXED
    assert "adds the package rates, which `allow_packages`" in refused.rounds[0].summary
    assert not any("rates" in path for _, path, _ in index.seen)

    allowed = repair(shop, allow_packages=["Rat*"], **RECIPE)

    assert (allowed.outcome, allowed.remedy) == (Outcome.FIXED, Remedy.FIX), allowed.message
    assert [past.verdict for past in allowed.rounds][1:] == [Verdict.PROVEN]
    assert "the install fails" in model.prompts[-1] and "No solution" in model.prompts[-1]


@pytest.mark.extended
def test_old_versions_that_do_not_help_are_passed_over_and_a_models_pin_is_named(
    index, shop, model, repair
):
    break_rates(index)
    model.will_reply(edit("requirements.txt", "rates>=1.0  # taxes", "rates<2  # taxes"))
    log = []
    green = Task(green=Green(versions=("rates==0.9", "colours==1.0")))  # Since withdrawn.

    record = repair(shop, green, Observer(say=log.append), **RECIPE)

    assert "Their old versions were not seen to turn the tests green" in log
    assert (record.findings, record.remedy, record.title) == ((), Remedy.PIN, "Pin rates<2")


def test_a_stale_environment_can_be_given_the_red_runs_versions(index, shop, settings):
    config = Config.model_validate(RECIPE)
    with Workspace(shop, config, settings) as workspace:
        runner = workspace.reproduce(Task(), Recorder.unsaved("shop")).runner
        break_rates(index)
        with like_red_run(runner, ["rates==1.0"]) as same:
            pass
        with like_red_run(runner, ["rates==2.0", "stranger==1.0", "x; touch y==1"]) as red:
            versions, fails_there = installed_versions(red), bool(red.run({}).failed)
        fails_here = bool(runner.run({}).failed)

    assert (same, fails_there, fails_here) == (None, True, False)
    assert [pin for pin in versions if "pip" not in pin and "setup" not in pin] == [
        "colours==1.0",
        "rates==2.0",
    ]


@pytest.mark.extended
def test_a_rebuild_compiles_the_patch_and_sees_no_other_code_of_it(shop, model, repair):
    code = "import table\n\n\ndef gross(net):\n    return net - net * table.TAX\n"
    write_files(shop, {"shop.py": code, "table.pxi": "TAX = 1 / 5\n"})
    setup = ["cp table.pxi table.py", "grep -q 'net - net' s*.py"]
    sign = edit("shop.py", "    return net - net * table.TAX", "    return net + net * table.TAX")
    model.will_reply(edit("table.pxi", "TAX = 1 / 5", "TAX = 1 / 4") + sign)

    record = repair(shop, rounds=1, setup=setup, test=RECIPE["test"])

    assert record.outcome == Outcome.FIXED, record.rounds
    assert (record.proof.files, record.caveats) == (("shop.py", "table.pxi"), ())
