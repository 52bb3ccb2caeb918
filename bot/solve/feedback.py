"""PyCapsule's error handler: one failure, with as much of it as its kind makes useful."""

from selfdebug.bot.evidence.tokens import clip, fence
from selfdebug.bot.inert import single_line
from selfdebug.bot.solve.problem import Report, Result

PART_TOKENS = 200
_RUNAWAY = "Look for a loop or a recursion that never ends, or use a quicker method."
_ADVICE = {
    "AssertionError": "The result is wrong. Change the logic.",
    "NameError": "Check the names against the task, and define or import each one that you use.",
    "RecursionError": "Make sure that the recursion ends, or use a loop.",
    "Timeout": _RUNAWAY,
    "OutOfMemory": _RUNAWAY,
    "Exit": "Return the result, and do not exit.",
    "SystemExit": "Return the result, and do not exit.",
    "EOFError": "Take the input as arguments: there is nothing to read.",
    "ModuleNotFoundError": "That package is not to be had. Do without it.",
}
_WITHOUT_TRACE = ("NameError", "RecursionError")


def feedback(report: Report, *, refined: bool = True) -> str:
    """About the first failure; empty if there is none. Unrefined, it is the bare traceback."""
    if not report.failures:
        return ""
    first = report.failures[0]
    if not refined:
        return fence(clip(f"{first.trace}\n{first.message}".strip(), 4 * PART_TOKENS))
    if first.loading:
        parts = ["The code fails before any test runs:"]
    else:
        count = f"{len(report.failures)} of {len(report.results)}"
        parts = [f"{count} tests did not pass. The first:", _block(first.test, "python")]
    if first.got:
        parts.append(f"The left side is {first.got}")
    else:
        parts.append(_block(_error(first)))
    return "\n".join([*parts, _ADVICE.get(first.kind, f"Remove the cause of the {first.kind}.")])


def summary(report: Report) -> str:
    """The first failure in one line, the same whenever the failure is."""
    first = report.failures[0]
    what = f"got {first.got}" if first.got else first.message
    return single_line(what if first.loading else f"{single_line(first.test, 200)}: {what}")


def _error(failure: Result) -> str:
    is_only_the_test = failure.trace.count("\n") == 1 and failure.trace.startswith('File "test.py"')
    if failure.kind in _WITHOUT_TRACE or is_only_the_test:
        return failure.message
    return f"{failure.trace}\n{failure.message}".strip()


def _block(text: str, language: str = "") -> str:
    return fence(clip(text, PART_TOKENS), language)
