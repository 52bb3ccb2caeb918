"""Which of the workflow's keys are dropped, and in which order, when an environment fails."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from selfdebug.bot.ci import environment
from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.sandbox.contract import SandboxError, SandboxOptions, Source
from tests.support.repos import write_files

CI = ".github/workflows/ci.yml"
STEPS = "[{name: Deps, run: pip install a}, run: pytest]"
FILES = {
    CI: f"jobs: {{test: {{container: ci, env: {{A: b}}, steps: {STEPS}}}}}",
    "test_it.py": "def test_it(): pass",
}
NO_IMAGE = SandboxError("No image for `pip install a`; pull it.")


@pytest.fixture
def prepare_after(tmp_path, monkeypatch):
    """Each attempt meets the next of the errors. Returns the recipe that worked."""

    def run(*errors, job=None):
        pending = list(errors)

        def prepare(source, recipe, options):
            if pending:
                raise pending.pop(0)
            return nullcontext(SimpleNamespace(recipe=recipe, processes=["pytest"]))

        monkeypatch.setattr(environment, "prepare", prepare)
        write_files(tmp_path / "repo", FILES)
        source = Source(folder=tmp_path / "repo")
        options = SandboxOptions(cache=tmp_path / "cache", host_env={})
        with environment.prepare_like_ci(source, Config(), job, options) as prepared:
            return prepared.recipe

    return run


@pytest.mark.parametrize(
    ("errors", "kept"),
    [
        ([], {"steps", "image"}),
        ([NO_IMAGE], {"steps"}),
        ([NO_IMAGE, NO_IMAGE], set()),
    ],
)
def test_each_error_drops_the_keys_that_may_have_caused_it(prepare_after, errors, kept):
    recipe = prepare_after(*errors)

    assert {key for key in ("steps", "image") if getattr(recipe, key)} == kept


def test_a_failed_jobs_step_is_never_dropped(prepare_after):
    job = CIJob(workflow=CI, name="test", command="pytest")

    assert len(prepare_after(NO_IMAGE, job=job).steps) == 2
    with pytest.raises(SandboxError, match="No image"):
        prepare_after(NO_IMAGE, NO_IMAGE, job=job)
