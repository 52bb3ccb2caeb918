"""Which part of a recipe comes from the config, which from the workflow, and which is guessed."""

import textwrap
from dataclasses import replace

import pytest

from selfdebug.bot.ci.failed_job import CIJob, replay
from selfdebug.bot.ci.recipe import Machine, resolve
from selfdebug.bot.config import Config
from selfdebug.sandbox.contract import RUNNER_VARIABLES, SandboxError
from tests.support.repos import write_files

CI = ".github/workflows/ci.yml"
TEST = "def test_it(): pass"
FILES = {"tests/unit/test_a.py": TEST, "tests/slow/test_b.py": TEST}
MACHINE = Machine(has_python=lambda version: version == "3.12")
DB = "    services: {db: {image: 'postgres:16'}}\n"


def workflow(test="pytest", job="", python="3.12", install="pip install a"):
    return (
        textwrap.dedent(f"""\
        on: push
        jobs:
          test:
            env: {{MODE: ci}}
            steps:
              - uses: actions/setup-python@v6
                with: {{python-version: "{python}"}}
              - run: {install}
              - run: {test}
        """)
        + job
    )


@pytest.fixture
def resolved(tmp_path):
    def run(text, files=FILES, machine=MACHINE, failed=None, replayed=False, **keys):
        write_files(tmp_path, files | {CI: text})
        config = Config.model_validate(keys)
        job = None if failed is None else CIJob(workflow=CI, **{"name": "test"} | failed)
        if replayed:
            config, job = replay(config, job)
        return resolve(tmp_path, config, job, machine)

    return run


def scripts(recipe):
    return [step.script for step in recipe.steps]


def test_the_job_is_the_recipe_unless_the_config_has_its_own_setup(resolved):
    plain = resolved(workflow(job=DB, python="3.99")).recipe
    own = resolved(workflow(job=DB), setup="make", python="3.9", env={"MODE": "own"}, services={})

    assert (scripts(plain), plain.setup, plain.test) == (["pip install a", "pytest"], None, "")
    assert (plain.python, plain.services[0].image) == ("3.99", "postgres:16")
    assert own.origins.keys() == {"test"} and not own.recipe.steps


def test_the_checkouts_own_environment_wins_over_the_steps(resolved):
    machine = replace(MACHINE, has_environment=lambda recipe: "-n" not in recipe.test)
    venv = replace(machine, has_venv=True)

    assert resolved(workflow(), machine=venv).origins.keys() == {"test", "env"}
    assert resolved(workflow("pytest -n 2"), machine=venv).origins.keys() == {"env"}
    assert resolved(workflow(), machine=machine).recipe.steps
    assert resolved(workflow(), machine=venv, failed={}).recipe.steps


@pytest.mark.parametrize(
    ("test", "taken"),
    [
        ("python -m pytest -q tests", True),
        ("pytest tests/unit", False),
        ("pytest -m 'not slow'", False),
        ("make test", False),
    ],
)
def test_without_its_steps_a_command_that_could_hide_a_failure_is_not_taken(resolved, test, taken):
    assert resolved(workflow(test), setup="make").recipe.test == (test if taken else "")


@pytest.mark.parametrize(
    ("text", "words"),
    [(workflow("cd tests/unit && pytest"), "another project"), ("jobs: [", "correct the YAML")],
)
def test_what_is_unavailable_is_skipped_with_a_warning(resolved, text, words):
    found = resolved(text)

    assert not found.recipe.steps and words in " ".join(found.gaps)


def test_a_job_that_publishes_is_not_run_even_if_it_failed(resolved):
    with pytest.raises(SandboxError, match="is never run here, as it publishes"):
        resolved(workflow("pytest && twine upload dist/*"), failed={})


def test_a_repeated_proof_keeps_a_command_of_its_own(resolved):
    def test_of(command):
        return resolved(workflow(), failed={"command": command}, replayed=True).recipe.test

    assert (test_of("pytest"), test_of("PYTHONHASHSEED=2 pytest")) == (
        "",
        "PYTHONHASHSEED=2 pytest",
    )


def test_the_configs_own_setup_keeps_its_folder_and_gets_no_new_plugin(resolved):
    moved = resolved(workflow("cd tests && pytest"), setup="pip install .").recipe
    parallel = resolved(workflow("pytest -n 2"), setup="pip install .").recipe

    assert (moved.directory, moved.test, parallel.test) == ("", "cd tests && pytest", "")


def test_a_fork_cannot_choose_an_image(resolved):
    fork = replace(MACHINE, trusts_images=False)
    theirs = workflow(job=DB.replace("postgres", "acme/private") + "    container: acme/private")
    ours = {"trusted_workflow": workflow(job=DB).encode()}

    known, unknown = (resolved(theirs, machine=fork, failed=f).recipe for f in (ours, None))

    assert ([service.image for service in known.services], known.image) == (["postgres:16"], "")
    assert (unknown.services, unknown.image) == ((), "")


@pytest.mark.parametrize("directory", ["", "tests/slow"])
def test_with_no_failed_job_a_project_leaves_anothers_job_alone(resolved, directory):
    text = workflow("cd tests/unit && pytest", job=DB)
    projects = [{"directory": directory}, {"directory": "tests/unit"}]

    found = resolved(text, directory=directory, test="pytest", projects=projects)

    assert (found.origins, found.recipe.directory, found.recipe.env) == ({}, directory, {})


def test_the_config_wins_over_the_workflow_and_that_over_the_failed_jobs_log(resolved):
    text = workflow().replace("{MODE: ci}", "{A: ci, B: ci}")
    failed = {"command": "pytest -x", "env": dict.fromkeys("ABC", "log")}

    recipe = resolved(text, failed=failed, setup="make", test="pytest -q", env={"A": "own"}).recipe

    assert recipe.test == "pytest -q"
    assert recipe.env == {"A": "own", "B": "ci", "C": "log", **RUNNER_VARIABLES}
