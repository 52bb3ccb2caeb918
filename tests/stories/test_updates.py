"""Red pull requests from Dependabot and Renovate."""

import os
from dataclasses import replace

import pytest

from selfdebug.bot.github.delivery import Target
from selfdebug.bot.proof.guards.updates import check_update
from selfdebug.bot.records.task import Change, Task
from selfdebug.bot.triggers.handover import Handover, Propose
from selfdebug.bot.triggers.runs import is_update
from selfdebug.sandbox.contract import File
from tests.support.bugs import case_of
from tests.support.indexes import index_server, release
from tests.support.model import call, edit
from tests.support.records import fixed_record
from tests.support.repos import write_files

SHOP = {
    ".github/selfdebug.yml": "test: python -m unittest\nrounds: 2\n",
    "requirements.txt": "rates==1.0\n",
    "shop.py": "import rates\n\n\ndef gross(net):\n    return net + net * rates.tax()\n",
    "test_shop.py": """
        import unittest

        from shop import gross


        class Prices(unittest.TestCase):
            def test_gross(self):
                self.assertEqual(gross(100), 125)
        """,
}
RED = """\
======================================================================
ERROR: test_gross (test_shop.Prices.test_gross)
----------------------------------------------------------------------
AttributeError: module 'rates' has no attribute 'tax'

----------------------------------------------------------------------
Ran 1 test in 0.001s

FAILED (errors=1)
"""
UNDO = edit("requirements.txt", "rates==2.0", "rates==1.0")
ADAPT = edit("shop.py", "    return net + net * rates.tax()", "    return net + net * rates.vat()")
GROSS = "test_shop.Prices.test_gross"
BRANCH = "dependabot/pip/rates-2.0"


@pytest.fixture
def update(github, tmp_path, monkeypatch):
    """A red update, whose two versions are on an index on loopback."""
    with index_server(is_private=False) as index:
        release(index, "rates", "1.0", "def tax():\n    return 0.25\n")
        release(index, "rates", "2.0", "def vat():\n    return 0.25\n")
        write_files(tmp_path, {"pip.conf": f"[global]\nindex-url = {index.url}/simple\n"})
        for name in [name for name in os.environ if "INDEX" in name]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        repo = github.create_repo("acme/shop", SHOP)
        repo.push(BRANCH, {"requirements.txt": "rates==2.0\n"}, author="dependabot[bot]")
        pull = repo.open_pull(BRANCH, title="Bump rates", author="dependabot[bot]")
        yield repo, repo.fail_ci(RED, pull=pull, command="python -m unittest")


@pytest.mark.slow
def test_the_code_is_adapted_with_both_versions_in_view(update, model, host):
    repo, outdated = update
    repo.push(BRANCH, {"NEWS": "Rates 2.\n"}, author="dependabot[bot]")
    red = repo.fail_ci(RED, pull=repo.pulls[0], command="python -m unittest")
    look = 'cat "$TMPDIR"/before-update/rates-1.0/rates.py; python -m pydoc rates'
    model.will_reply(call("shell", command=look), UNDO, ADAPT)

    for event in (red, outdated, red):
        host.tell(repo, event)

    opening, looked, refused = model.prompts
    assert "rates from 1.0 to 2.0" in opening and "before-update/rates-1.0" in opening
    assert "def tax():" in looked and "vat()" in looked
    assert "undoes or limits the update" in refused
    _, fix = repo.pulls
    assert (fix.base, repo.read(fix.head, "requirements.txt")) == (BRANCH, "rates==2.0\n")
    assert "rates.vat()" in repo.read(fix.head, "shop.py")

    merged = repo.merge(fix.number)
    for late in (red, outdated):
        host.tell(repo, late)

    assert (repo.head(BRANCH), len(repo.pulls), len(model.requests)) == (merged, 2, 3)


@pytest.mark.slow
@pytest.mark.parametrize("is_asked", [False, True])
def test_a_revision_does_not_undo_the_update_either(update, model, action, is_asked):
    repo, _ = update
    record = fixed_record(repo.git_dir, {"NEWS": "Rates 2.\n"}, at=BRANCH)
    setting = replace(record.setting, test_command="python -m unittest")
    record = replace(record, proof=replace(record.proof, tests=(GROSS,)), setting=setting)
    target = Target(repo=repo.full_name, base=BRANCH, source=repo.pulls[0].number)
    action.publish(repo, Handover.skipped("", Propose(record=record, target=target)))
    fix = repo.pulls[1]
    red = repo.fail_ci(RED, pull=fix, command="python -m unittest")
    model.will_reply(UNDO, ADAPT)

    action.tell(repo, repo.comment(fix.number, "/selfdebug try again") if is_asked else red)

    assert repo.read(fix.head, "requirements.txt") == "rates==2.0\n"
    assert "rates.vat()" in repo.read(fix.head, "shop.py")
    assert "rates from 1.0 to 2.0" in model.prompts[0]


@pytest.mark.extended
def test_with_no_fix_no_pin_is_offered(update, model, action):
    repo, red = update
    model.will_reply(UNDO, edit("requirements.txt", "rates==2.0", "rates<2"))

    action.tell(repo, red)

    [pull] = repo.pulls
    assert "could not fix" in pull.comments[0].body


@pytest.mark.parametrize(
    ("path", "text", "is_refused"),
    [
        ("requirements.txt", "rates==1.0\ncolours\n", True),
        ("requirements.txt", "rates==1.9\ncolours\n", True),
        ("requirements.txt", "colours\n", True),
        ("requirements.txt", "rates==2.0\ncolours<3\n", True),
        ("requirements-dev.txt", "core<2\n", True),
        ("Dockerfile", "FROM python:3.11\n", True),
        ("requirements.txt", "rates==2.0\ncolours\nrates-extras>=2\n", False),
        ("uv.lock", 'version = "1.0"\n', True),
        ("uv.lock", 'revision = 1\nversion = "2.0"\nversion = "0.3"\n', False),
        ("shop.py", "VERSION = 1\n", False),
    ],
)
def test_no_version_is_held_back(path, text, is_refused):
    files = {"requirements.txt": "rates==2.0\ncolours\n", "Dockerfile": "FROM python:3.12\n"}
    files["uv.lock"] = 'revision = 2\nversion = "2.0"\n'
    before = {
        "uv.lock": File(b'revision = 1\nversion = "1.0"\nversion = "0.3"\n'),
        "requirements.txt": File(b"rates==1.0\ncolours\n"),
        "Dockerfile": File(b"FROM python:3.11\n"),
    }

    def refusals(is_update):
        task = Task(change=Change(title="Bump", is_update=is_update))
        bug = case_of(files, task=task, before_change=before)
        return list(check_update({path: File(text.encode())}, bug))

    assert (bool(refusals(True)), refusals(False)) == (is_refused, [])


@pytest.mark.parametrize(
    ("login", "branch", "expected"),
    [
        ("dependabot[bot]", "dependabot-pip-rates", True),
        ("acme-bot", "renovate/rates-2.x", True),
        ("ann", "renovate-the-shop", False),
    ],
)
def test_an_update_is_known_by_its_author_or_its_branch(login, branch, expected):
    assert is_update({"user": {"login": login}, "head": {"ref": branch}}) is expected
