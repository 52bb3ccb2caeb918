from types import SimpleNamespace as Fake

from selfdebug.bot.proof.proof import Proven
from selfdebug.bot.proof.whole_ci import Begun, WholeCI
from selfdebug.bot.records.run import Proof
from selfdebug.sandbox.results import SuiteRun

DOCS = "check: make docs"


def test_a_step_that_failed_in_the_proof_is_a_doubt_though_its_rerun_gives_no_verdict():
    nothing = SuiteRun(results={}, exit_code=1, output="", seconds=0, complete=True)
    config = Fake(budget=Fake(proof_seconds=None))
    runner = Fake(run=lambda *_: nothing, environment=Fake(isolation=None))
    home = Fake(runner=runner, stands_for_its_job=False, config=config)
    home.surroundings = Fake(settings_of=lambda *_: ())
    counts = ("red_runs", "green_runs", "suite_ran", "suite_total", "passed_before", "hunks_needed")
    rest = {"files": (), "tree": "", **dict.fromkeys(counts, 1)}
    proof = Proof(tests=("test_it",), already_failing=(DOCS,), **rest)
    ci = WholeCI(
        home, lambda: Fake(suite=nothing, lacking={}, coverage={}, steps=(DOCS,)), lambda _: (), ()
    )

    result = ci.prove(Proven(changes={}, proof=proof), Begun(1, 0))

    assert result.doubts == ("The job failed once with the patch, at `make docs`.",)
