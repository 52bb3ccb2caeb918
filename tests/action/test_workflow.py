"""The files that we ship or generate: that they are valid, and which events start what."""

import json
import re
import shutil

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.action.variant import enterprise_variant
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.github.workflow import DEFAULT_ACTION, for_enterprise_server, render_workflow
from tests.support.actionlint import actionlint
from tests.support.records import RED
from tests.support.runner import Runner
from tests.support.runner.actions import ARTIFACT_RELEASES
from tests.support.runner.job import PROJECT
from tests.support.shared import SHARED

ACTION_FILES = [PROJECT / "action.yml", PROJECT / "action/enterprise/action.yml"]
EXAMPLES = sorted((PROJECT / "examples/workflows").glob("*.yml"))
WORKFLOW = render_workflow(workflows=["CI"])
ODD_NAMES = ["C++ [all]", "!important", 'it\'s: #1 "CI"', "no", "3.10", "テスト 🧪", "a\\b*?"]
GENERATED = [
    render_workflow(workflows=[]),
    render_workflow(workflows=ODD_NAMES, model="org/m:7b", base_url="http://localhost:1/v1"),
    render_workflow(workflows=["CI"], action=for_enterprise_server(DEFAULT_ACTION)),
]


def watched(workflow):
    return yaml.safe_load(workflow)[True]["workflow_run"]["workflows"]


def test_actionlint_passes_on_every_workflow(tmp_path):
    files = [tmp_path / f"{number}.yml" for number in range(len(GENERATED))]
    for file, text in zip(files, GENERATED, strict=True):
        file.write_text(text, encoding="utf-8")
    actionlint(*files, *EXAMPLES, cwd=tmp_path)


def test_actionlint_finds_that_the_workflows_fit_the_action(tmp_path):
    """It checks inputs and outputs only against an action in the same repo."""
    for folder in (".git", ".github/workflows"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(PROJECT / "action.yml", tmp_path)
    for example in EXAMPLES:
        local = example.read_text().replace(DEFAULT_ACTION, "./")
        (tmp_path / ".github/workflows" / example.name).write_text(local)
    actionlint(cwd=tmp_path)


@pytest.mark.shared
def test_the_files_fit_githubs_schemas():
    import jsonschema

    def check(kind, text):
        document = {"on" if key is True else key: v for key, v in yaml.safe_load(text).items()}
        schema = json.loads((SHARED / f"data/github/{kind}.schema.json").read_text())
        jsonschema.Draft7Validator(schema).validate(document)

    for file in ACTION_FILES:
        check("action", file.read_text())
    for text in (*GENERATED, *(example.read_text() for example in EXAMPLES)):
        check("workflow", text)


def test_derived_files_are_current():
    action, variant = (file.read_text() for file in ACTION_FILES)
    assert variant == enterprise_variant(action)
    assert (PROJECT / "examples/workflows/selfdebug.yml").read_text() == WORKFLOW


@pytest.mark.parametrize(("file", "is_legacy"), [(ACTION_FILES[0], False), (ACTION_FILES[1], True)])
def test_every_action_is_pinned_to_the_commit_of_a_release(file, is_legacy):
    used = [s["uses"] for s in yaml.safe_load(file.read_text())["runs"]["steps"] if "uses" in s]
    assert used and all(re.fullmatch(r"[\w/-]+@[0-9a-f]{40}", uses) for uses in used)
    for name, commit in (uses.split("@") for uses in used):
        repo, major = ARTIFACT_RELEASES[commit]
        assert (repo, major < 4) == (name, is_legacy)


def test_the_workflow_uses_no_action_but_the_one_given():
    action = f"acme/selfdebug@{'a' * 40}"
    assert re.findall(r"uses: (.*)", render_workflow(workflows=[], action=action)) == [action] * 2


def test_waiting_runs_are_kept_where_github_can():
    queues = [yaml.safe_load(text)["concurrency"].get("queue") for text in GENERATED]
    assert queues == ["max", "max", None]


def test_the_docs_list_every_input_and_output():
    action = yaml.safe_load(ACTION_FILES[0].read_text())
    page = (PROJECT / "docs/reference.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \|", page, re.MULTILINE)
    assert set(rows) >= {*action["inputs"], *action["outputs"]}


def test_nothing_is_pasted_into_a_script_and_the_key_reaches_one_step():
    steps = yaml.safe_load(ACTION_FILES[0].read_text())["runs"]["steps"]
    assert [step["name"] for step in steps if "${{" in step.get("run", "")] == []
    assert [step["id"] for step in steps if "api-key" in json.dumps(step)] == ["repair"]
    assert "inputs." not in json.dumps(steps[0])


def test_patterns_are_escaped():
    names = ["C++ [all]", "!a!", "CI", "CI", " "]
    assert watched(render_workflow(workflows=names)) == [r"C\+\+ \[all\]", r"\!a!", "CI"]


@given(st.text(min_size=1).filter(str.strip))
def test_any_workflow_name_comes_back_as_it_was(name):
    trigger, _, _ = render_workflow(workflows=[name]).partition("\npermissions: {}\n")
    [pattern] = watched(trigger)
    assert re.sub(r"\\(.)", r"\1", pattern) == name


@pytest.mark.parametrize("bad", [{"action": "a/b"}, {"action": "a/b@c\nx: y"}, {"cron": "daily"}])
def test_a_bad_argument_is_refused(bad):
    with pytest.raises(ConfigError, match="; give"):
        render_workflow(workflows=["CI"], **bad)


def test_the_enterprise_variant_keeps_the_ref():
    variant = for_enterprise_server("corp/selfdebug@v1")
    assert variant == for_enterprise_server(variant) == "corp/selfdebug/action/enterprise@v1"


@pytest.fixture
def repo(github):
    repo = github.create_repo("acme/calc", RED)
    repo.open_issue()
    repo.push("topic", {"a.py": "x = 1\n"})
    repo.open_pull("topic")
    return repo


@pytest.fixture
def plan(repo, tmp_path):
    return lambda event: Runner(repo, tmp_path).plan(WORKFLOW, event)


def test_a_runner_starts_only_where_there_may_be_work(repo, plan):
    fork = repo.fork("eve")
    fork.push("theirs", {"b.py": "x = 1\n"})
    theirs = repo.open_pull("theirs", fork=fork)
    repo.push("selfdebug/main-abc", {"c.py": "x = 1\n"})
    wanted = {
        "red": repo.fail_ci(),
        "timed out": repo.fail_ci(conclusion="timed_out"),
        "own branch": repo.fail_ci(branch="selfdebug/main-abc"),
        "own branch, green": repo.fail_ci(branch="selfdebug/main-abc", conclusion="success"),
        "command": repo.comment(1, "Thanks.\r\n/selfdebug try again"),
        "command on a fork": repo.comment(theirs.number, "/selfdebug"),
        "review": repo.review_comment(2, "/selfdebug"),
        "schedule": repo.schedule(),
        "dispatch": repo.dispatch(),
    }
    unwanted = {
        "green": repo.fail_ci(conclusion="success"),
        "cancelled": repo.fail_ci(conclusion="cancelled"),
        "fork": repo.fail_ci(pull=theirs),
        "own branch, cancelled": repo.fail_ci(branch="selfdebug/main-abc", conclusion="cancelled"),
        "chat": repo.comment(1, "Any news?"),
        "bot": repo.comment(1, "/selfdebug", author="helper[bot]"),
        "edit": repo.edit_comment(repo.issues[0].comments[0], "/selfdebug"),
        "review on a fork": repo.review_comment(theirs.number, "/selfdebug"),
    }
    started = [name for name, e in (wanted | unwanted).items() if plan(e).would_start("repair")]
    assert started == list(wanted)


def test_work_queues_by_branch_or_thread_and_nothing_else_joins_it(repo, plan):
    ours = "selfdebug/main-abc"
    together = [
        [repo.fail_ci(), repo.fail_ci(workflow="Lint"), repo.schedule(), repo.dispatch()],
        [repo.fail_ci(branch="topic"), repo.fail_ci(pull=2)],
        [
            repo.fail_ci(branch=ours, sha=repo.head()),
            repo.fail_ci(branch=ours, sha=repo.head(), conclusion="success"),
            repo.dispatch({"follow": ours}),
        ],
        [repo.comment(1, "/selfdebug"), repo.comment(1, "Hm.\n/selfdebug again", author="acme")],
        [repo.comment(2, "/selfdebug"), repo.review_comment(2, "/selfdebug shorter")],
    ]
    alone = [
        repo.fail_ci(conclusion="success"),
        repo.fail_ci(conclusion="cancelled"),
        repo.comment(1, "/selfdebug cancel"),
        repo.comment(1, "/selfdebug help"),
        repo.comment(1, "> /selfdebug\n\nWhy?"),
        repo.comment(1, "/selfdebug", author="stranger"),
        repo.comment(1, "/selfdebug", author="helper[bot]"),
    ]
    groups = [{plan(event).group for event in events} for events in together]
    assert [len(group) for group in groups] == [1] * len(together)
    names = set().union(*groups, (plan(event).group for event in alone))
    assert len(names) == len(together) + len(alone)


@pytest.mark.parametrize("result", ["success", "failure", "cancelled"])
def test_publishing_starts_exactly_when_there_is_a_handover(repo, plan, result):
    run = plan(repo.schedule())
    for handover in ("selfdebug-1", ""):
        needs = {"repair": {"result": result, "outputs": {"handover": handover}}}
        assert run.would_start("publish", needs) == bool(handover)
