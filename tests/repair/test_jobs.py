"""Any red step of a workflow is repaired, and the proof is that of CI's jobs."""

import json
import re
import shutil
import sys
import textwrap
import threading
import venv

import pytest

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.programmers.model.programmer import ModelProgrammer
from selfdebug.bot.proof import whole_ci
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import JobResult, Outcome, Reason, Verdict
from selfdebug.bot.records.task import Change, RedStep, Task
from selfdebug.bot.records.wording import jobs_in_brief
from selfdebug.bot.repair import loop
from selfdebug.bot.repair.jobs import find_job
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.sandbox.contract import Cancelled
from selfdebug.sandbox.job.first_run import FirstRun
from selfdebug.sandbox.languages.python.interpreters import HostPythons
from selfdebug.sandbox.runner import runner
from tests.support.jobs import (
    FIX,
    GREEN,
    RED,
    RIGHT,
    TEST,
    TRIM,
    UNITTEST,
    WORKFLOW,
    WRONG,
    workflow,
)
from tests.support.model import call, edit
from tests.support.repos import commit, git, make_repo

pytestmark = pytest.mark.slow


@pytest.fixture
def fix(settings, tmp_path):
    def run(files, job="", step="", kind="unknown", also_red=(), change=None, **config):
        repo = tmp_path / "calc"
        repo = repo if repo.exists() else make_repo(repo, files)
        failed = CIJob(workflow=WORKFLOW, name=job, script=step, also_red=also_red) if job else None
        task = Task(step=RedStep(script=step, kind=kind) if step else None, change=change)
        with Workspace(repo, Config.model_validate(config), settings, job=failed) as workspace:
            return loop.repair(workspace, task)

    return run


def test_a_hook_that_rewrites_is_its_own_fix_and_every_job_is_listed(fix, model):
    windows = {"runs-on": "windows-latest", "steps": [UNITTEST]}
    jobs = workflow(lint=["sh trim.sh"], test=[UNITTEST], other=windows, slow=["sleep 999"])

    record = fix(GREEN | TRIM | jobs, "lint", "sh trim.sh", skip_jobs=["sl*"])

    assert (record.outcome, model.requests) == (Outcome.FIXED, []), record.message
    assert record.proof.files == ("NOTES.md",)
    assert record.proof.jobs == (
        JobResult("lint", True),
        JobResult("test", True),
        JobResult("other", False, "it runs on Windows"),
        JobResult("slow", False, "`skip_jobs` names it"),
    )


def test_the_repair_goes_on_to_the_step_that_a_fix_uncovers(fix, model):
    model.will_reply(FIX)

    record = fix(RED | TRIM | workflow(test=["sh trim.sh", UNITTEST]), "test", "sh trim.sh")

    assert record.outcome is Outcome.FIXED, record.message
    assert (record.proof.files, record.remaining) == (("NOTES.md", "calc.py"), ())
    assert record.programmer == "model" and "12 != 8" in model.prompts[0]


def test_a_job_that_stays_red_is_not_called_fixed(fix, model):
    model.will_reply("DECLINE: no idea.")

    record = fix(RED | TRIM | workflow(test=["sh trim.sh", UNITTEST]), "test", "sh trim.sh")

    assert record.reason is Reason.NEEDS_REVIEW, record.message
    assert "still red" in record.doubts[0] and "NOTES.md" in record.unreviewed_patch
    assert not record.proof.jobs[0].passed


def test_a_patch_that_turns_another_job_red_goes_back(fix, model):
    model.will_reply(edit("calc.py", WRONG, "    return n + n", "It tripled."), FIX)

    record = fix(RED | workflow(test=[UNITTEST], style=["! grep -n + calc.py"]))

    assert [each.verdict for each in record.rounds] == [Verdict.REGRESSED, Verdict.PROVEN]
    assert "job style" in record.rounds[0].feedback
    assert record.proof.jobs == (JobResult("test", True), JobResult("style", True))


@pytest.mark.parametrize(
    "check",
    [
        '"$HOME/tidy"',
        {"run": 'test -e "$HOME/tidy"', "env": {"BASE": "${{ github.event.before }}"}},
        'mkdir "$HOME/once" && test -e "$HOME/tidy"',
    ],
    ids=["not found", "lacks a value", "runs once"],
)
def test_a_patch_may_not_drop_what_another_job_needs(fix, model, check):
    install = 'for tool in $(cat requirements.txt); do ln -sf /bin/true "$HOME/$tool"; done'
    files = RED | {"requirements.txt": "other\ntidy\n"}
    model.will_reply(FIX + edit("requirements.txt", "other\ntidy", "other", ""), FIX)

    record = fix(files | workflow(test=[UNITTEST], lint=[install, check]))

    assert [each.verdict for each in record.rounds] == [Verdict.REGRESSED, Verdict.PROVEN]
    assert "job lint" in record.rounds[0].feedback and "$HOME/tidy" in record.rounds[0].feedback


ONE_FILE = f"{UNITTEST} test_calc"
BREAKS_ZERO = edit("calc.py", WRONG, "    return n + 4", "It tripled.")


@pytest.mark.parametrize("given", ["test", "setup", "log"])
def test_a_narrower_command_does_not_stand_for_the_job(settings, model, tmp_path, given):
    files = RED | {"test_zero.py": TEST.replace("4), 8", "0), 0")} | workflow(test=[UNITTEST])
    keys = {"test": {"test": ONE_FILE}, "setup": {"setup": [], "test": ONE_FILE}}.get(given, {})
    job = CIJob(workflow=WORKFLOW, name="test", command="" if keys else ONE_FILE)
    model.will_reply(BREAKS_ZERO, FIX)
    repo = make_repo(tmp_path / "calc", files)

    with Workspace(repo, Config(**keys), settings, job=job) as at:
        record = loop.repair(at, Task())

    assert [each.verdict for each in record.rounds] == [Verdict.REGRESSED, Verdict.PROVEN]
    assert record.proof.jobs == (JobResult("test", True),)


@pytest.mark.parametrize(("keys", "note"), [({}, ""), ({"setup": []}, "not installed as in CI")])
def test_the_jobs_own_command_is_not_run_twice(settings, model, tmp_path, keys, note):
    repo, said = make_repo(tmp_path / "calc", RED | workflow(test=[f"{UNITTEST} -v"])), []
    config, job = Config(test=UNITTEST, **keys), CIJob(workflow=WORKFLOW, name="test")
    model.will_reply(FIX)

    with Workspace(repo, config, settings, Observer(say=said.append), job=job) as at:
        record = loop.repair(at, Task())

    assert record.proof.jobs == (JobResult("test", True, note),)
    assert not [line for line in said if "CI's job" in line]


@pytest.mark.parametrize("keys", [{}, {"setup": []}])
def test_the_configs_tests_do_not_hide_a_job_that_runs_others(fix, model, keys):
    files = RED | {"test_zero.py": TEST.replace("4), 8", "0), 0")}
    files |= workflow(unit=[f"{UNITTEST} test_zero"], wide=[ONE_FILE])
    keys = {**keys, "test": f"{UNITTEST} test_zero"}
    model.will_reply(FIX)

    record = fix(files | {".github/selfdebug.yml": json.dumps(keys)}, **keys)

    assert record.outcome is Outcome.FIXED, record.message
    assert record.setting.job == f"{WORKFLOW}: wide"


def test_a_test_that_passes_with_the_configs_setup_is_not_repaired_in_its_job(fix, model):
    files = GREEN | workflow(test=["sed -i s/2/3/ calc.py", UNITTEST])

    record = fix(files, setup=[])

    assert (record.outcome, model.requests) == (Outcome.ALREADY_GREEN, []), record.message
    assert "test_calc.Double.test_it fails here" in record.message


def test_a_step_that_cannot_import_the_repos_own_module_is_red(fix, model):
    files = GREEN | {"shop/__init__.py": "", "shop/till.py": "", "shop/cli.py": "import shop.til\n"}
    model.will_reply(edit("shop/cli.py", "import shop.til", "import shop.till", "A typo."))

    record = fix(files | workflow(test=[UNITTEST], smoke=["python -m shop.cli"]))

    assert record.outcome is Outcome.FIXED, record.message


def test_a_job_whose_install_cannot_run_here_is_not_called_red(fix, model):
    wants = (
        "import os, unittest\nclass A(unittest.TestCase):\n    def test_it(self): os.stat('lib')"
    )
    wide = ["absent-tool install lib", "python -m unittest with_lib"]

    record = fix(GREEN | {"with_lib.py": wants} | workflow(test=[UNITTEST], wide=wide))

    assert (record.outcome, model.requests) == (Outcome.ALREADY_GREEN, []), record.message
    assert "with_lib.A.test_it fails here" in record.message


def test_a_green_job_with_no_tests_runs_once_on_each_tree(fix, model, monkeypatch):
    replayed, replay = [], runner.run_job

    def noting(sandbox, changes, *more, **options):
        replayed.extend([] if sandbox.job.processes else [bool(changes)])
        return replay(sandbox, changes, *more, **options)

    monkeypatch.setattr(runner, "run_job", noting)
    model.will_reply(FIX)

    record = fix(RED | workflow(test=[UNITTEST], smoke=["python calc.py"]))

    assert JobResult("smoke", True, "") in record.proof.jobs and replayed == [True]


def test_another_jobs_tests_run_once_and_none_may_vanish(fix, model, monkeypatch):
    ran, replay = [], runner.run_job

    def noting(sandbox, changes, *more, **options):
        run = replay(sandbox, changes, *more, **options)
        ran.extend(changes.get("calc.py") for test in run.passed if test.endswith("test_known"))
        return run

    monkeypatch.setattr(runner, "run_job", noting)
    more = """
        import unittest, calc

        class More(unittest.TestCase):
            if hasattr(calc, "KNOWN"):
                def test_known(self): pass

            def test_other(self): pass
        """
    files = RED | {"calc.py": RED["calc.py"] + "KNOWN = 1\n", "more/check_it.py": more}
    jobs = workflow(test=[UNITTEST], more=["python -m unittest more/check_it.py"])
    model.will_reply(edit("calc.py", f"{WRONG}\nKNOWN = 1", RIGHT, "It tripled."))

    lost = fix(files | jobs, "test", rounds=1)
    ran.clear()
    model.will_reply(FIX)
    kept = fix(files | jobs, "test")

    assert lost.rounds[0].verdict is Verdict.REGRESSED and "test_known" in lost.rounds[0].feedback
    assert JobResult("more", True) in kept.proof.jobs
    assert len(ran) == 1 and ran[0] is not None


def test_a_job_that_is_red_anyway_is_rerun_only_as_far_as_its_failure(fix, model, executions):
    case = "import unittest, calc\n\nclass T(unittest.TestCase):\n    def test_it(self): {}\n"
    files = {"more/check_a.py": case.format("self.fail('always')")}
    files["more/check_b.py"] = case.format("assert calc.double(0) == 0")
    jobs = workflow(test=[UNITTEST], more=["python -m unittest more/check_a.py more/check_b.py"])
    model.will_reply(FIX)

    kept = fix(RED | files | jobs, "test")
    runs = executions["more.check_b.T.test_it"]
    model.will_reply(edit("calc.py", WRONG, "    return n * 2 or 1"))
    broken = fix({}, "test", rounds=1)

    assert (kept.outcome, runs) == (Outcome.FIXED, 1) and "even without" in kept.proof.jobs[1].note
    assert broken.rounds[0].verdict is Verdict.REGRESSED and "check_b" in broken.rounds[0].feedback


def test_other_jobs_are_installed_while_the_model_thinks_and_stop_with_the_run(
    fix, model, monkeypatch, isolation
):
    if isolation == "none":
        pytest.skip("unconfined jobs run one at a time")
    monkeypatch.setattr(whole_ci, "usable_cores", lambda: 2)
    begun, stops, run = threading.Event(), [], FirstRun._run

    def noting(first, job, step, **options):
        if "sleep" in step.script:
            begun.set()
        try:
            return run(first, job, step, **options)
        except Cancelled as stop:
            stops.append(stop)
            raise

    monkeypatch.setattr(FirstRun, "_run", noting)
    propose = ModelProgrammer.propose
    monkeypatch.setattr(
        ModelProgrammer, "propose", lambda *a, **k: begun.wait(300) and propose(*a, **k)
    )
    model.will_reply("DECLINE: No idea.")

    record = fix(RED | workflow(test=[UNITTEST], slow=["sleep 999"]), "test")

    assert (record.reason, len(stops)) == (Reason.DECLINED, 1)


def test_another_jobs_broken_install_is_named(fix):
    install = "echo 'ERROR: No matching distribution found for tidy==9'; exit 1"
    elsewhere = {f"w{n}": {"runs-on": "windows-latest", "steps": [UNITTEST]} for n in range(12)}

    record = fix(GREEN | workflow(test=[UNITTEST], **elsewhere, lint=[install, "true"]))

    assert "lint (" in record.message and "found for tidy==9" in record.message
    assert "Nothing fails" not in record.message


@pytest.mark.parametrize("job", ["test", "style"])
def test_the_steps_that_only_a_pull_request_runs_are_kept_green(fix, model, job):
    jobs = {"test": [UNITTEST], "style": ["true"]}
    jobs[job].append({"if": "github.event_name == 'pull_request'", "run": "! grep -n + calc.py"})
    model.will_reply(edit("calc.py", WRONG, "    return n + n", "It tripled."), FIX)

    record = fix(RED | workflow(["push", "pull_request"], **jobs), "test", UNITTEST)

    assert [each.verdict for each in record.rounds] == [Verdict.REGRESSED, Verdict.PROVEN]
    names = {"test", f"{job} on pull_request"} | ({"style"} - {job})
    assert {each.name for each in record.proof.jobs if each.passed} == names


@pytest.mark.parametrize("own", ["setup", "test", ".venv"])
def test_a_second_step_is_kept_green_whatever_runs_the_tests(fix, model, tmp_path, own):
    files = RED | workflow(test=[f"{UNITTEST}\n! grep -n + calc.py"]) | {".gitignore": ".venv\n"}
    repo = make_repo(tmp_path / "calc", files)
    if own == ".venv":
        venv.create(repo / own, symlinks=True)
    keys = {"setup": {"setup": [], "test": UNITTEST}, "test": {"test": UNITTEST}}.get(own, {})
    model.will_reply(edit("calc.py", WRONG, "    return n + n", "It tripled."), "DECLINE: no.")

    record = fix(files, **keys)

    assert (record.outcome, record.reason) == (Outcome.NOT_FIXED, Reason.NEEDS_REVIEW)
    assert "job test: it goes on to fail" in record.doubts[0]


def test_the_configs_recipe_does_not_replace_a_job_that_lints(fix, model):
    jobs = workflow(lint=['cp trim.sh "$HOME"', 'sh "$HOME/trim.sh"'], test=[UNITTEST])

    record = fix(GREEN | TRIM | jobs, "lint", 'sh "$HOME/trim.sh"', setup=[], test=UNITTEST)

    assert (record.outcome, model.requests) == (Outcome.FIXED, []), record.message
    assert record.proof.suite_ran == 1


def test_another_legs_own_tool_tidies_a_patch_at_no_cost(fix, model):
    tidy = """
        import re, sys
        text = open("calc.py").read()
        tidy = re.sub(r" *\\* *", " * ", text)
        if "--check" in sys.argv:
            sys.exit(text != tidy)
        open("calc.py", "w").write(tidy)
        """
    legs = {"strategy": {"matrix": {"task": ["-m unittest", "style.py --check"]}}}
    jobs = workflow(ci={**legs, "steps": ["python ${{ matrix.task }}"]})
    model.will_reply(edit("calc.py", WRONG, "    return n*2", "It tripled."))

    record = fix(RED | {"style.py": tidy} | jobs, "ci (-m unittest)")

    assert (record.outcome, len(model.requests)) == (Outcome.FIXED, 1), record.message
    assert f"+{RIGHT}\n" in record.patch and all(job.passed for job in record.proof.jobs)


def test_the_oldest_and_newest_python_are_tried_before_it_says_green(settings, tmp_path):
    pythons = HostPythons(settings.environ, ())
    versions = [f"3.{n}" for n in range(10, 15) if any(pythons.matching(f"3.{n}"))][-2:]
    if len(versions) < 2:
        pytest.skip("needs two Pythons")
    python = {"uses": "actions/setup-python@v5", "with": {"python-version": "${{ matrix.py }}"}}
    job = {"strategy": {"matrix": {"py": versions}}, "steps": [python, UNITTEST]}

    for red in versions:
        breaks = f"import sys\nassert sys.version[:4] != {red!r}\n"
        files = GREEN | {"calc.py": breaks + GREEN["calc.py"]} | workflow(test=job)
        with Workspace(make_repo(tmp_path / red, files), Config(), settings) as workspace:
            assert workspace.project_for(Task()).name == f"test ({red})"


def test_a_red_leg_must_turn_green_too(fix, model):
    legs = {"strategy": {"matrix": {"by": ["2", "3"]}}, "env": {"BY": "${{ matrix.by }}"}}
    files = {
        "calc.py": f"import os\n\n\ndef double(n):\n{WRONG}\n",
        "test_calc.py": TEST,
        **workflow(test={**legs, "steps": [UNITTEST]}),
    }
    model.will_reply(edit("calc.py", WRONG, '    return n * int(os.environ["BY"])', "By."), FIX)

    record = fix(files, "test (2)", also_red=("test (3)",))

    assert [each.verdict for each in record.rounds] == [Verdict.STILL_FAILING, Verdict.PROVEN]
    assert [job.name for job in record.proof.jobs if job.passed] == ["test (2)", "test (3)"]


def test_with_no_log_the_checks_of_another_job_are_run_too(fix, model):
    record = fix(GREEN | TRIM | workflow(test=[UNITTEST], lint=["sh trim.sh"]))

    assert (record.outcome, model.requests) == (Outcome.FIXED, []), record.message
    assert record.setting.job == f"{WORKFLOW}: lint"


def test_already_green_says_what_ran_and_what_did_not(fix):
    more = """
        @unittest.skip("needs SHOP_KEY")
        def test_paid(self):
            pass

        def test_online(self):
            raise OSError("[Errno 101] Network is unreachable")

        def test_window(self):
            raise ModuleNotFoundError("No module named '_tkinter'")
        """
    test = textwrap.dedent(TEST) + textwrap.indent(textwrap.dedent(more), "    ")
    jobs = workflow(test=[UNITTEST], lint=["true"], scan=[{"uses": "acme/scan@v1"}])

    record = fix(GREEN | {"test_calc.py": test} | jobs)

    assert record.outcome is Outcome.ALREADY_GREEN, record.message
    skipped = ("needs SHOP_KEY", "needs the network", "was built without")
    for part in ("1 test", *skipped, "test, lint", "scan (it has no"):
        assert part in record.message


CALLER = {WORKFLOW: "on: push\njobs:\n  ci:\n    uses: acme/ci/.github/workflows/all.yml@v1\n"}
UNREAD = "it calls the reusable workflow acme/ci/.github/workflows/all.yml@v1, which is not read"


@pytest.mark.parametrize(
    ("job", "step", "outcome"),
    [
        ("", "", Outcome.ALREADY_GREEN),
        ("ci / test", "", Outcome.ALREADY_GREEN),
        ("ci / lint", "sh lint.sh", Outcome.NOT_REPRODUCED),
    ],
)
def test_green_tests_do_not_hide_another_repos_workflow(fix, job, step, outcome):
    record = fix(GREEN | CALLER, job, step)

    assert record.outcome is outcome and UNREAD in record.message


def test_a_long_list_of_jobs_does_not_hide_it(fix):
    jobs = {f"{'x' * 50}{n}": {"uses": f"acme/ci/{'y' * 60}{n}.yml@v1"} for n in range(6)}
    jobs["ci"] = {"uses": "acme/ci/.github/workflows/all.yml@v1"}

    assert UNREAD in fix(GREEN | {WORKFLOW: json.dumps({"on": "push", "jobs": jobs})}).message


def test_a_fix_leaves_another_repos_workflow_to_ci(fix, model):
    model.will_reply(FIX)

    assert fix(RED | CALLER, "ci / test").proof.jobs == (JobResult("ci", False, UNREAD),)


def test_another_repos_workflow_cannot_be_named_as_the_job(tmp_path):
    with pytest.raises(SelfdebugError, match=UNREAD):
        find_job(make_repo(tmp_path / "calc", CALLER), "ci")


def test_many_jobs_do_not_crowd_out_the_reason_for_the_last():
    jobs = [JobResult(f"job number {n}", n < 100, "it runs on macOS") for n in range(200)]

    assert jobs_in_brief([*jobs, JobResult("ci", False, UNREAD)]).endswith(
        f"job number 102 and 97 more (it runs on macOS), ci ({UNREAD})"
    )


def test_a_test_that_needs_the_network_was_not_already_red(fix, model):
    online = TEST.replace(
        "self.assertEqual(double(4), 8)", "raise OSError('Network is unreachable')"
    )
    model.will_reply(FIX)

    record = fix(RED | {"test_online.py": online} | workflow(test=[UNITTEST]))

    assert record.outcome is Outcome.FIXED, record.message
    assert record.proof.left_to_ci == ("test_online.Double.test_it",)
    assert (record.proof.already_failing, record.remaining) == ((), ())
    assert "test_online" not in json.dumps(model.requests[0])


STALE_LOCK = (
    'version = 1\nrequires-python = ">=3.9"\n\n'
    '[[package]]\nname = "calc"\nversion = "1.0"\nsource = { virtual = "." }\n'
)
LOCKED = {
    **GREEN,
    **workflow(test=["uv sync --locked", f"uv run {UNITTEST}"]),
    "pyproject.toml": '[project]\nname = "calc"\nversion = "2.0"\nrequires-python = ">=3.9"\n',
}


def test_a_renewed_lock_does_not_take_an_update_back(fix, model, tmp_path):
    repo = make_repo(tmp_path / "calc", LOCKED | {"uv.lock": STALE_LOCK.replace("1.0", "2.0")})
    update = Change(title="Bump", base=git(repo, "rev-parse", "HEAD"), is_update=True)
    commit(repo, {"uv.lock": STALE_LOCK.replace("1.0", "3.0")})
    model.will_reply("DECLINE: only the update is wrong.")

    record = fix({}, "test", "uv sync --locked", "install", change=update)

    assert (record.reason, record.tested_patch) == (Reason.DECLINED, ""), record.message


def test_a_stale_lock_is_renewed_by_its_tool(fix, model):
    record = fix(LOCKED | {"uv.lock": STALE_LOCK}, "test", "uv sync --locked", "install")

    assert (record.outcome, model.requests) == (Outcome.FIXED, []), record.message
    assert record.proof.files == ("uv.lock",) and '+version = "2.0"' in record.patch


@pytest.mark.extended
def test_poetry_renews_its_lock(fix, model):
    files = GREEN | workflow(test=["uv tool install poetry", "poetry check --lock"])
    files["pyproject.toml"] = LOCKED["pyproject.toml"]
    files["poetry.lock"] = (
        'package = []\n[metadata]\nlock-version = "2.1"\n'
        'python-versions = ">=3.8"\ncontent-hash = "stale"\n'
    )

    record = fix(files, "test", "poetry check --lock", "install")

    assert (record.outcome, model.requests) == (Outcome.FIXED, []), record.message
    assert record.proof.files == ("poetry.lock",) and '+python-versions = ">=3.9"' in record.patch


needs_cargo = pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is missing")


def crate_that_locks(locked_value):
    package = '[package]\nname = "{}"\nversion = "{}"\nedition = "2021"\n'
    files = workflow(build=["cargo build --locked"]) | {
        "Cargo.toml": package.format("calc", "1.0.0") + '[dependencies]\nsums = "1"\n',
        "src/lib.rs": "const _: () = assert!(sums::ONE == 1);\n",
        ".cargo/config.toml": 'source.crates-io.replace-with = "own"\n'
        'source.own.directory = "crates"\n',
        "Cargo.lock": 'version = 3\n[[package]]\nname = "calc"\nversion = "1.0.0"\n'
        'dependencies = ["sums"]\n[[package]]\nname = "sums"\nversion = "1.0.0"\n'
        'source = "registry+https://github.com/rust-lang/crates.io-index"\n',
    }
    for version, value in (("1.0.0", locked_value), ("1.0.1", "1")):
        files[f"crates/{version}/Cargo.toml"] = package.format("sums", version)
        files[f"crates/{version}/src/lib.rs"] = f"pub const ONE: u8 = {value};\n"
        files[f"crates/{version}/.cargo-checksum.json"] = '{"files": {}}'
    return files


@needs_cargo
def test_a_locked_crate_that_does_not_build_is_updated(fix, model):
    record = fix(crate_that_locks("true"), "build", "cargo build --locked", "build")

    assert (record.outcome, model.requests) == (Outcome.FIXED, []), record.message
    assert record.proof.files == ("Cargo.lock",) and '+version = "1.0.1"' in record.patch


@needs_cargo
def test_a_models_edit_to_a_lock_only_names_the_package_to_update(fix, model):
    entry = 'name = "sums"\nversion = "{}"'.format
    model.will_reply(edit("Cargo.lock", entry("1.0.0"), entry("1.0.9"), "Its ONE is wrong."))

    record = fix(crate_that_locks("2"), "build", "cargo build --locked", "build")

    assert record.outcome is Outcome.FIXED, record.message
    assert '+version = "1.0.1"' in record.patch and "1.0.9" not in record.patch


def test_a_docs_build_is_mended_by_the_model(fix, model):
    steps = ["uv pip install --system sphinx", "sphinx-build -W docs built"]
    docs = {"docs/conf.py": "", "docs/index.rst": "Calc\n====\n\nSee :doc:`indx`.\n"}
    model.will_reply(edit("docs/index.rst", "See :doc:`indx`.", "See :doc:`index`.", "A typo."))

    record = fix(GREEN | docs | workflow(docs=steps), "docs", steps[-1])

    assert record.outcome is Outcome.FIXED, record.message
    assert record.proof.jobs == (JobResult("docs", True),) and "'indx'" in model.prompts[0]


def test_a_missing_migration_is_written_by_the_model(fix, model):
    check = "python -m django makemigrations --check --settings site_settings"
    files = {
        "site_settings.py": "INSTALLED_APPS = ['shelf']\n",
        "shelf/models.py": "from django.db import models\n\nclass Book(models.Model):\n"
        "    id = models.AutoField(primary_key=True)\n",
        "shelf/migrations/__init__.py": "",
    }
    path = "shelf/migrations/0001_initial.py"
    migration = (
        "from django.db import migrations, models\n\nclass Migration(migrations.Migration):\n"
        "    key = models.AutoField(primary_key=True, serialize=False)\n"
        "    operations = [migrations.CreateModel('Book', [('id', key)])]\n"
    )
    model.will_reply(edit(path, "", migration, "Book had no migration."))

    record = fix(files | workflow(db=["uv pip install --system django", check]), "db", check)

    assert record.outcome is Outcome.FIXED, record.message
    assert record.proof.files == (path,) and "Create model Book" in model.prompts[0]


def test_a_second_toolchain_that_is_not_the_jobs_is_named(fix, model):
    node = {"uses": "actions/setup-node@v4", "with": {"node-version": "4"}}
    model.will_reply(FIX)

    [job] = fix(RED | workflow(test=[node, UNITTEST])).proof.jobs

    assert job.passed and re.fullmatch(r"on Node [\d.]+, not 4|without Node", job.note)


def test_a_formatter_is_found_behind_make(fix, model):
    files = GREEN | {"calc.py": "def double(n):\n    return n*2\n"}
    files["Makefile"] = "lint:\n\truff format --check calc.py\n"

    record = fix(files | workflow(lint=["uv pip install --system ruff", "make lint"]), "lint")

    assert (record.outcome, model.requests) == (Outcome.FIXED, []), record.message
    assert f"+{RIGHT}\n" in record.patch


def test_a_coverage_gate_is_met_by_a_new_test(fix, model):
    gate = f"coverage run --source . {UNITTEST.removeprefix('python ')}"
    steps = ["uv pip install --system coverage", gate, "coverage report --fail-under 100"]
    files = GREEN | {"calc.py": GREEN["calc.py"] + "\n\ndef half(n):\n    return n // 2\n"}
    test = textwrap.dedent(TEST).lstrip().replace("double", "half").replace("4), 8", "8), 4")
    model.will_reply(edit("test_half.py", "", test, "Nothing tested half()."))

    record = fix(files | workflow(test=steps), "test", steps[-1], "coverage")

    assert record.outcome is Outcome.FIXED, record.message
    assert record.proof.files == ("test_half.py",)


def test_with_no_model_a_step_that_fails_only_here_is_named(fix):
    files = GREEN | workflow(test=['test -d "$HOME/cache"', UNITTEST])

    record = fix(files, "test", UNITTEST, programmer="search")

    assert (record.outcome, record.reason) == (Outcome.NOT_REPRODUCED, Reason.ENVIRONMENT)
    assert "$HOME/cache" in record.message and "`prepare`" in record.message


def test_the_model_mends_the_set_up_and_that_is_remembered(fix, model):
    steps = ['echo x > "$HOME/cache/key"', "cat $HOME/cache/key && sh trim.sh"]
    files = GREEN | workflow(test=steps) | TRIM
    model.will_reply(
        call("amend", commands='mkdir -p "$HOME/cache"; echo >> calc.py'),
        call("amend", commands='mkdir -p "$HOME/cache"'),
    )
    arguments = ("test", steps[1], "lint")

    first, second = fix(files, *arguments), fix(files, *arguments)

    assert (first.outcome, second.outcome) == (Outcome.FIXED, Outcome.FIXED), first.message
    assert "changes calc.py" in first.test_rounds[0].summary
    assert (len(model.requests), second.test_rounds) == (2, ())
    assert second.setting.amendment == 'prepare: ["mkdir -p \\"$HOME/cache\\""]'


def test_a_named_job_runs_on_a_python_that_is_at_hand(tmp_path):
    python = {"uses": "actions/setup-python@v5", "with": {"python-version": "${{ matrix.py }}"}}
    own = f"3.{sys.version_info.minor}"
    job = {"strategy": {"matrix": {"py": ["3.7", own]}}, "steps": [python, UNITTEST]}

    assert (
        find_job(make_repo(tmp_path / "calc", workflow(test=job)), "test").name == f"test ({own})"
    )


def test_a_job_is_named_by_its_key_and_its_python(tmp_path):
    python = {"uses": "actions/setup-python@v5", "with": {"python-version": "${{ matrix.py }}"}}
    job = {"strategy": {"matrix": {"py": ["3.10", "3.13"]}}, "steps": [python, UNITTEST]}
    repo = make_repo(tmp_path / "calc", workflow(test=job))

    assert find_job(repo, "test", "3.13") == CIJob(
        workflow=WORKFLOW, name="test (3.13)", was_run=False, key="test"
    )
    with pytest.raises(SelfdebugError, match="give one of test"):
        find_job(repo, "tset")


@pytest.fixture
def fix_job(settings, tmp_path):
    def run(files, name):
        repo = make_repo(tmp_path / "calc", files)
        with Workspace(repo, Config(), settings, job=find_job(repo, name)) as workspace:
            return loop.repair(workspace, Task())

    return run


@pytest.mark.parametrize(
    ("name", "outcome"), [("check", Outcome.FIXED), ("check (a)", Outcome.ALREADY_GREEN)]
)
def test_a_job_s_key_asks_about_all_its_legs_and_no_other_job(fix_job, name, outcome):
    steps = ["true", {"if": "matrix.leg == 'b'", "run": "sh trim.sh"}]
    job = {"strategy": {"matrix": {"leg": ["a", "b", "c"]}}, "steps": steps}

    record = fix_job(RED | TRIM | workflow(check=job, test=[UNITTEST]), name)

    assert record.outcome is outcome, record.message
    assert outcome is Outcome.ALREADY_GREEN or record.proof.files == ("NOTES.md",)


def test_no_leg_of_a_named_job_is_passed_over_in_the_proof(fix_job):
    steps = [{"if": "matrix.leg == 'a'", "run": "sh trim.sh"}, "test ${{ matrix.leg }} != c"]
    job = {"strategy": {"matrix": {"leg": ["a", "b", "c"]}}, "steps": steps}

    record = fix_job(GREEN | TRIM | workflow(check=job), "check")

    assert [each.passed for each in record.proof.jobs] == [True, True, False]


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        (["mkdir build", "absent-linter ."], "a program is missing"),
        (["absent-generator .", "git diff --exit-code"], "a program is missing"),
        (["mkdir build", {"uses": "acme/lint@v1"}], "the action acme/lint is not run"),
        (["python calc.py", {"uses": "actions/upload-artifact@v4"}], ""),
    ],
)
def test_a_job_whose_check_cannot_run_here_is_not_green(fix_job, steps, said):
    record = fix_job(GREEN | workflow(lint=steps), "lint")

    assert record.outcome is (Outcome.NOT_REPRODUCED if said else Outcome.ALREADY_GREEN)
    assert said in record.message
