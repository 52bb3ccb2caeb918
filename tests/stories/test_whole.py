"""One story, from red CI to a mended update: through action.yml, and through a real server."""

import pytest

from selfdebug.bot.github import markers
from selfdebug.bot.github.workflow import render_workflow
from tests.support.model import call, edit
from tests.support.runner import Runner
from tests.support.server import Deployment
from tests.support.sweeps import ADD, FIX_ADD, FIX_SHOUT, SHOUT

pytestmark = [pytest.mark.extended, pytest.mark.bubblewrap]

TEST = """\
import unittest

from {module} import *


class Case(unittest.TestCase):
    def test_it(self):
        self.assertEqual({call}, {wanted})
"""
CONFIG = "setup: []\ntest: python -m unittest\nrounds: 2\ndeliver: commit\ncommit_kinds: all\n"
FILES = {
    ".github/selfdebug.yml": CONFIG,
    "requirements.txt": "rates==1.0\n",
    "rates.py": "def tax():\n    return 25\n",
    "shop.py": "import rates\n\n\ndef gross(net):\n    return net + rates.tax()\n",
    "test_shop.py": TEST.format(module="shop", call="gross(100)", wanted="125"),
    "calc.py": ADD,
    "voice.py": SHOUT,
    "test_calc.py": TEST.format(module="calc", call="add(2, 3)", wanted="5"),
    "test_voice.py": TEST.format(module="voice", call="shout('a')", wanted="'A'"),
}
OUTAGE = "##[error]The runner has received a shutdown signal."
NO_TAX = "AttributeError: module 'rates' has no attribute 'tax'"


def red(repo, module, error="AssertionError", **where):
    rule = "-" * 70
    output = f"{'=' * 70}\nFAIL: test_it ({module}.Case.test_it)\n{rule}\n{error}\n\n"
    output += f"{rule}\nRan 1 test in 0.001s\n\nFAILED (failures=1)\n"
    return repo.fail_ci(output, command="python -m unittest --failfast", **where)


def story(repo, model, tell):
    model.will_review(*[call("finish")] * 3)
    repo.merge(see_a_fix_through(repo, model, tell).number)
    mend_an_update(repo, model, tell)


def see_a_fix_through(repo, model, tell):
    """CI stops at the first failure, so the second bug shows only on the fix's own run."""
    model.will_reply(FIX_ADD, FIX_SHOUT)
    tell(red(repo, "test_calc"))
    [pull] = repo.pulls

    second = red(repo, "test_voice", pull=pull)
    tell(second)
    assert len(repo.log(f"main..{pull.head}")) == 2

    tell(repo.fail_ci(OUTAGE, pull=pull))
    run = repo.runs[-1]
    assert (len(run.attempts), run.conclusion) == (2, None)

    tell(repo.fail_ci(rerun=run, conclusion="success"))
    tell(second)
    said = [markers.text_of(comment.body) for comment in pull.comments]
    assert f"CI is green on {pull.head_sha[:7]}: CI passed." in said
    assert (repo.pulls, len(model.requests)) == ([pull], 2)
    return pull


def mend_an_update(repo, model, tell):
    """The package is vendored, so that no index is needed."""
    branch, bot = "dependabot/pip/rates", {"author": "dependabot[bot]"}
    new = {"requirements.txt": "rates==2.0\n", "rates.py": "def vat():\n    return 25\n"}
    repo.push(branch, new, **bot)
    pull = repo.open_pull(branch, title="Bump rates", **bot)
    outdated = red(repo, "test_shop", NO_TAX, pull=pull)
    head = repo.push(branch, {"requirements.txt": "rates==2.1\n"}, **bot)
    current = red(repo, "test_shop", NO_TAX, pull=pull)
    model.will_reply(
        edit("requirements.txt", "rates==2.1", "rates==1.0"),
        edit("shop.py", "    return net + rates.tax()", "    return net + rates.vat()"),
    )

    for event in (current, outdated, current):
        tell(event)

    opening, refusal = model.prompts[2:]
    assert f"Merged #{repo.pulls[0].number}" in opening and "undoes or limits" in refusal
    assert repo.log(branch)[1].sha == head and "rates.vat()" in repo.read(branch, "shop.py")
    assert repo.read(branch, "requirements.txt") == "rates==2.1\n" and len(repo.pulls) == 2


def test_through_the_action(github, model, tmp_path):
    repo = github.create_repo("acme/calc", FILES)
    workflow = render_workflow(workflows=["CI"], model="scripted", base_url=model.url)
    workflow = workflow.replace("mode: repair\n", "mode: repair\n          sandbox: bubblewrap\n")
    runner = Runner(repo, tmp_path, secrets={"OPENAI_API_KEY": "sk-test-4f9c2b7e1d8a4c6f9e3b"})

    def tell(event):
        run = runner.run(workflow, event)
        assert run.results["repair"] == "success", run.log
        # A late or repeated event may have nothing to hand over.
        assert run.results["publish"] in ("success", "skipped"), run.log

    story(repo, model, tell)


def test_through_the_app(github, model, tmp_path):
    repo = github.create_repo("acme/calc", FILES)
    variables = {
        "SELFDEBUG_SANDBOX": "bubblewrap",
        "SELFDEBUG_SWEEP_SCHEDULE": "",
        "SELFDEBUG_MODEL": "scripted",
        "OPENAI_BASE_URL": model.url,
    }
    with Deployment(github, tmp_path, **variables) as site:
        site.serve()

        def tell(event):
            for _ in range(2):
                assert site.deliver(event).status == 202
            site.wait_until_idle()

        story(repo, model, tell)
