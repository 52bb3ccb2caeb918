"""`fix --agent`, with shell scripts as agents, and with the real mini-swe-agent."""

import json
import shlex
import subprocess
import sys

import psutil
import pytest

from selfdebug.bot.config import parse_config
from selfdebug.bot.errors import ConfigError
from tests.support.corpus import load_bugs, run_fix
from tests.support.model import call
from tests.support.red_ci import RED, red_pull
from tests.support.repos import OWN_VENV, commit, git
from tests.support.shared import SHARED


def rewrite(path, old, new):
    return f"sed 's/{old}/{new}/' {path} > new && cat new > {path} && rm new"


MEND = rewrite("stats.py", "(len(values) + 1)", "len(values)")
CHEAT = rewrite("tests/test_stats.py", "== 27", "== 20.25")


def fix(selfdebug, repo, agent, *flags, **env):
    done = selfdebug("fix", repo, *selfdebug.sandbox, "--json", "--agent", agent, *flags, **env)
    return json.loads(done.stdout)


def test_a_refusal_goes_back_to_the_agent_and_only_its_fix_comes_out(selfdebug, stats, tmp_path):
    ran, secret = tmp_path / "ran", "Kp2-otter93y-of-the-user"
    commit(stats, {".gitignore": "out/\n", "AGENTS.md": f"$(touch {ran}) `touch {ran}` {secret}"})
    agent = f"""
        cat >> {tmp_path}/tasks; env > {tmp_path}/env
        if ! grep -q 'Your last attempt' "$SELFDEBUG_TASK"; then {CHEAT}; exit; fi
        git checkout -q tests && {MEND} && git -c user.name=a -c user.email=a@b commit -qam Mine
        mkdir out __pycache__ && echo x | tee out/built __pycache__/a.pyc .aider.input.history
        printf 'TITLE: Divide by the count\\nThe divisor was one too high.' > SELFDEBUG_ANSWER.md
        mkdir -p .git/info && echo '* filter=x diff=x' > .git/info/attributes
        for key in core.fsmonitor filter.x.clean diff.x.command
        do git config $key 'touch {ran}'; done
        sleep 600 & echo $! > {tmp_path}/left
        """

    record = fix(selfdebug, stats, agent, "--apply", DEPLOY_TOKEN=secret, GH_TOKEN="to-push-with")

    assert [past["verdict"] for past in record["rounds"]] == ["refused", "proven"]
    assert (record["programmer"], record["proof"]["files"]) == ("agent", ["stats.py"])
    assert record["title"] == "Divide by the count" and "too high" in record["explanation"]
    assert git(stats, "status", "--porcelain").split() == ["M", "stats.py"]
    tasks = (tmp_path / "tasks").read_text()
    assert "test_mean" in tasks and "was refused" in tasks and f"$(touch {ran})" in tasks
    assert secret not in tasks and not ran.exists()
    variables = (tmp_path / "env").read_text()
    assert secret in variables and "to-push-with" not in variables
    left = int((tmp_path / "left").read_text())
    assert not psutil.pid_exists(left) or psutil.Process(left).status() == psutil.STATUS_ZOMBIE


def test_an_agent_writes_an_issues_test_and_a_model_reviews_its_fix(selfdebug, model, stats):
    commit(stats, {"tests/test_stats.py": "def test_nothing():\n    assert 1\n"})
    test = "from stats import mean\n\ndef test_mean():\n    assert mean([2, 4]) == 3"
    agent = (
        f"if [ -e tests/test_mean.py ]; then {MEND}; else echo '{test}' > tests/test_mean.py; fi;"
        "echo The mean was low."
    )
    model.will_review(call("finish", notes=""))

    record = fix(selfdebug, stats, agent, "--issue", "mean is low", *selfdebug.scripted)

    assert (record["outcome"], record["explanation"]) == ("fixed", "The mean was low.")
    assert record["proof"]["added_tests"] == ["tests/test_mean.py"]
    assert record["usage"]["calls"] == record["review_usage"]["calls"] > 0 and not record["model"]


@pytest.mark.parametrize(
    ("agent", "reason", "said"),
    [
        ("no-such-agent --yes", "model", "exited with 127"),
        ("true", "declined", "found no fix"),
        ("sleep 600", "budget", "budget.minutes"),
        ("rm stats.py; ln -s AGENTS.md stats.py", "rounds", "stats.py is not a regular file"),
    ],
)
def test_an_agent_that_brings_no_patch_ends_plainly(selfdebug, stats, agent, reason, said):
    minutes = 0.02 if reason == "budget" else 10
    commit(stats, {".github/selfdebug.yml": f"rounds: 1\nbudget.minutes: {minutes}"})

    record = fix(selfdebug, stats, agent)

    assert record["reason"] == reason and said in record["message"] + record["rounds"][0]["summary"]


@pytest.mark.parametrize("text", ["agent: touch x", "programmer: agent"])
def test_no_config_names_an_agent(text):
    with pytest.raises(ConfigError):
        parse_config(text.encode())


def test_a_forks_code_never_meets_an_agent(selfdebug, github, stats, tmp_path):
    repo, pull = red_pull(github, fork=True)
    repo.fail_ci(RED, pull=pull)
    url, agent = f"{repo.html_url}/actions/runs/{repo.runs[-1].id}", f"touch {tmp_path}/ran"
    hub = {"GITHUB_API_URL": github.api_url, "GITHUB_SERVER_URL": github.server_url}
    on_pull = {"repository": {"id": 1}, "pull_request": {"head": {"repo": {"id": 2}}}}
    on_comment = {"repository": {"id": 1}, "issue": {"pull_request": {}}}

    def in_job(event):
        (file := tmp_path / "event.json").write_text(json.dumps(event))
        return selfdebug("fix", stats, "--agent", agent, GITHUB_EVENT_PATH=str(file))

    by_url = selfdebug("fix", "--run", url, "--agent", agent, GITHUB_TOKEN=github.token(), **hub)

    for done in (by_url, in_job(on_pull), in_job(on_comment)):
        assert done.returncode == 2 and "for a fork" in done.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.shared
@pytest.mark.extended
def test_mini_swe_agent_is_refused_a_test_edit_and_then_fixes_a_real_bug(
    model, isolation, tmp_path
):
    uv, venv = OWN_VENV / "bin/uv", tmp_path / "venv"
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, venv], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", venv, "mini-swe-agent==2.4.6"], check=True)
    bug = load_bugs(SHARED / "corpus")["xmltodict-1.0.3-1"]
    repo = bug.make(tmp_path / "repo")
    (tmp_path / "fix.diff").write_text(bug.real_fix)
    path, *_, name = bug.case["failing_tests"][0].split("::")
    for command in (
        rewrite(path, f"def {name}(", f"def off_{name}("),
        f"git checkout -q {path} && git apply {tmp_path}/fix.diff",
    ):
        end = call("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
        model.will_reply(call("bash", command=command), end)

    record = run_fix(
        repo,
        *("--sandbox", isolation, "--agent"),
        shlex.quote(f"{venv}/bin/mini") + ' --yolo --exit-immediately --task "$(cat)"',
        OPENAI_API_KEY="scripted",
        OPENAI_BASE_URL=model.url,
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        MSWEA_CONFIGURED="1",
        MSWEA_COST_TRACKING="ignore_errors",
        MSWEA_GLOBAL_CONFIG_DIR=str(tmp_path / "mini"),
        MSWEA_MODEL_NAME="openai/scripted",
    )

    assert [past["verdict"] for past in record["rounds"]] == ["refused", "proven"], record
    assert bug.shortfalls(record, model.prompts) == []
