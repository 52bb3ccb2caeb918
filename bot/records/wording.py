"""What every view of a record says in the same words."""

from selfdebug.bot.inert import counted
from selfdebug.bot.records.run import Proof


def is_of_checks(proof: Proof) -> bool:
    return all(test.endswith(proof.checks) for test in proof.tests)


def suite_count(proof: Proof) -> str:
    skipped = proof.suite_total - proof.suite_ran
    count = f"{proof.suite_ran:,} of {counted(proof.suite_total + proof.suite_unrun, 'test')} ran"
    count += f" ({skipped:,} skipped)" if skipped else ""
    return count + (", affected ones first, in the proof's time" if proof.suite_unrun else "")
