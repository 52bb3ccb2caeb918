import json

import pytest

from tests.support.records import FIX
from tests.support.repos import git, make_repo
from tests.support.sweeps import FIX_ADD, ONE_BUG, TWO_BUGS, configured, fix_add_only


@pytest.fixture
def sweep(selfdebug, github):
    server = {"GITHUB_API_URL": github.api_url, "GITHUB_SERVER_URL": github.server_url}

    def run(*args, token="", cwd=None):
        flags = (*selfdebug.sandbox, *selfdebug.scripted)
        return selfdebug("sweep", *args, *flags, cwd=cwd, GITHUB_TOKEN=token, **server)

    return run


@pytest.mark.slow
def test_folder_gets_one_repair_a_cause_and_stays_as_it_is(sweep, github, model, tmp_path):
    repo = make_repo(tmp_path / "calc", configured(TWO_BUGS))
    model.will_reply(fix_add_only, fix_add_only)

    done = sweep(cwd=repo, token=github.token())

    assert done.returncode == 1, done.stderr
    assert "+    return a + b" in done.stdout
    assert "not fixed: " in done.stdout
    assert done.stdout.endswith("Fixed 1 of 2 causes of failure\n")
    assert (git(repo, "status", "--porcelain", "--ignored"), github.requests) == ("", [])


def test_green_folder_exits_0(sweep, tmp_path):
    done = sweep(make_repo(tmp_path / "calc", configured(ONE_BUG | FIX)), "--json")

    [record] = json.loads(done.stdout)["records"]
    assert (done.returncode, record["outcome"]) == (0, "already_green")


@pytest.mark.extended
def test_repo_is_swept_by_its_name_or_from_a_clone(sweep, github, model, tmp_path):
    repo = github.create_repo("acme/calc", configured(ONE_BUG))
    model.will_reply(FIX_ADD)

    first = sweep("acme/calc", "--json", token=github.token(), cwd=tmp_path)
    writes = len(github.writes)
    second = sweep(repo.clone(tmp_path / "clone"), "--pr", token=github.token())

    assert [d["status"] for d in json.loads(first.stdout)["deliveries"]] == ["opened", "listed"]
    assert (first.returncode, second.returncode, len(github.writes)) == (0, 0, writes)
    assert "0 new repairs: 1 fixed" in second.stdout


@pytest.mark.parametrize(
    ("where", "contents", "said"),
    [
        ("acme/calc", None, "acme/calc is no folder here"),
        ("acme/calc", "read", "contents: write"),
        ("acme/gone", "write", "check the name"),
        ("missing", None, "missing"),
    ],
)
def test_bad_input_is_one_line_and_costs_nothing(
    sweep, github, model, tmp_path, where, contents, said
):
    github.create_repo("acme/calc", configured(ONE_BUG))

    done = sweep(
        where, "--json", token=github.token(contents=contents) if contents else "", cwd=tmp_path
    )

    [line] = done.stderr.splitlines()
    assert said in line
    assert (done.returncode, json.loads(done.stdout)["outcome"], model.requests) == (2, "error", [])
