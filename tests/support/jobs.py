"""Small repos whose workflows need nothing installed."""

import json

from tests.support.model import edit

WORKFLOW = ".github/workflows/ci.yml"
RIGHT, WRONG = "    return n * 2", "    return n * 3"
TEST = """
    import unittest
    from calc import double


    class Double(unittest.TestCase):
        def test_it(self):
            self.assertEqual(double(4), 8)
    """
GREEN = {"calc.py": f"def double(n):\n{RIGHT}\n", "test_calc.py": TEST}
RED = GREEN | {"calc.py": f"def double(n):\n{WRONG}\n"}
FIX = edit("calc.py", WRONG, RIGHT, "It tripled.")
UNITTEST = "python -m unittest"
# As a hook does, it mends the file and then fails.
TRIM = {
    "trim.sh": "grep -q ' $' NOTES.md || exit 0\nsed -i 's/ *$//' NOTES.md\nexit 1\n",
    "NOTES.md": "Doubles. \n",
}


def workflow(on="push", /, **jobs):
    """Each job is a list of scripts, or its keys."""
    listed = {}
    for name, job in jobs.items():
        job = job if isinstance(job, dict) else {"steps": job}
        steps = [{"run": step} if isinstance(step, str) else step for step in job["steps"]]
        listed[name] = {"runs-on": "ubuntu-latest", **job, "steps": steps}
    return {WORKFLOW: json.dumps({"on": on, "jobs": listed})}
