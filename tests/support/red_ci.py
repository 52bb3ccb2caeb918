"""What CI prints for the bugs of `sweeps`, and repos in which they are red."""

from tests.support.model import edit
from tests.support.sweeps import ADD, ONE_BUG, configured

ADD_TEST, SHOUT_TEST = "test_calc.py::test_add", "test_voice.py::test_shout"
RIGHT_ADD = ADD.replace("-", "+")
GREEN = ONE_BUG | {"calc.py": RIGHT_ADD}
FEATURE = {"feature.py": "READY = True\n"}
WITH_A_SLIP = FEATURE | {"calc.py": ADD}
"""A pull request whose purpose survives the fix."""
MEND_SLIP = edit("calc.py", "    return a - b", "    return b + a")
"""Not the line as it was, since to put that back is a doubt."""


def failing(*tests):
    lines = [
        "============================= test session starts ==============================",
        f"collected {len(tests)} items",
        "=========================== short test summary info ============================",
        *(f"FAILED {test} - AssertionError" for test in tests),
        f"========================= {len(tests)} failed in 0.02s =========================",
    ]
    return "\n".join(lines)


RED = failing(ADD_TEST)


def red_main(github, more="", files=ONE_BUG):
    return github.create_repo("acme/calc", configured(files, more))


def red_pull(github, more="", fork=False, **options):
    """A green main, and a pull request that breaks `add`."""
    repo = red_main(github, more, GREEN)
    source = repo.fork("eve") if fork else repo
    source.push("topic", WITH_A_SLIP)
    return repo, repo.open_pull("topic", fork=source if fork else None, **options)


def downloads(github):
    return [request for request in github.requests if request.path.endswith(("/logs", "/zip"))]


def fetches(github):
    return [request for request in github.requests if ".git/" in request.path]
