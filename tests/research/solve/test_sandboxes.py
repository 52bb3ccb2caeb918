import textwrap
from dataclasses import replace

import pytest

from selfdebug.bot.research.solve.problem import Pins, Problem
from selfdebug.bot.research.solve.prompt import feedback

DOUBLE = Problem(
    id="double",
    text="Double a number.",
    entry_point="double",
    tests=("assert double(1) == 2", "assert double(2) == 4", "assert double(0) == 0"),
)
RIGHT = "def double(n):\n    return 2 * n\n"


def body(text):
    return "import os, sys\ndef double(n):\n" + textwrap.indent(text, "    ")


def kinds(report):
    return [result.kind for result in report.results]


def test_each_test_is_reported_with_the_value_that_it_got(lab):
    report = lab.run(DOUBLE, body("return n * n"))

    assert kinds(report) == ["AssertionError", "", ""]
    assert report.pass_rate == pytest.approx(2 / 3)
    assert "assert double(1) == 2" in feedback(report)
    assert "The left side is 1" in feedback(report)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (RIGHT + "import os; os._exit(0)", ["Exit"] * 3),
        (RIGHT + "exit(0)", ["SystemExit"] * 3),
        (body("sys.exit(0)"), ["SystemExit"] * 3),
        (body("return 2 if n == 1 else os._exit(0)"), ["", "Exit", "NotRun"]),
        (body("return next(iter(()))"), ["StopIteration"] * 3),
        (body("return input()"), ["EOFError"] * 3),
        (body("os.kill(os.getpid(), 11)"), ["Exit", "NotRun", "NotRun"]),
        ("def double(:", ["SyntaxError"] * 3),
        ("import pytest\n" + RIGHT, ["ModuleNotFoundError"] * 3),
        ("while True: pass", ["Timeout"] * 3),
    ],
)
def test_code_that_ends_in_any_other_way_fails_and_spoils_nothing(lab, code, expected):
    report = lab.run(DOUBLE, code, seconds=0.5 if "while" in code else 10)

    assert kinds(report) == expected
    assert feedback(report)
    assert lab.run(DOUBLE, RIGHT).passed


def test_stray_writes_to_open_files_are_not_results(lab):
    code = (
        "import os\nfor n in range(3, 20):\n    try: os.write(n, b'{}\\n' * 9)\n    except: pass\n"
    )

    assert not lab.run(DOUBLE, code + "os._exit(0)").passed


def test_the_runner_is_replaced_if_a_sample_ends_it(lab):
    lab.run(DOUBLE, "import os; os.kill(os.getppid(), 9)")

    assert lab.run(DOUBLE, RIGHT).passed


def test_nothing_carries_over_to_the_next_sample(lab):
    places = "['note', os.environ['TMPDIR'] + '/note', os.path.expanduser('~/note')]"
    leaves = f"import math, os\nmath.pi = 3\nfor p in {places}: open(p, 'w').close()\n"
    looks = f"import math, os\nassert math.pi > 3 and not any(map(os.path.exists, {places}))\n"

    for _ in range(2):
        assert lab.run(DOUBLE, leaves + RIGHT).passed
        assert lab.run(DOUBLE, looks + RIGHT).passed


def test_names_that_tests_set_reach_later_tests_but_not_the_code(lab):
    problem = replace(DOUBLE, tests=("int = 4\nassert double(1) == 2", "assert double(2) == int"))

    assert lab.run(problem, body("return int(2 * n)")).passed


def test_unittest_cases_count_one_by_one_and_code_cannot_skip_them(lab):
    setup = textwrap.dedent("""
        import unittest
        class Cases(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.two = 2
            def test_two(self): self.assertEqual(double(self.two), 4)
            def test_sub(self):
                with self.subTest(): self.assertEqual(double(1), 2)
    """)
    problem = replace(DOUBLE, setup=setup, tests=("Cases.test_two", "Cases.test_sub"))

    assert lab.run(problem, RIGHT).passed
    assert kinds(lab.run(problem, body("return n * n"))) == ["", "AssertionError"]
    assert kinds(lab.run(problem, body("raise unittest.SkipTest"))) == ["SkipTest"] * 2
    told = feedback(lab.run(problem, body("return n * n")), setup)
    assert "with self.subTest():" in told and "test_two" not in told


def test_feedback_keeps_of_each_error_what_helps(lab):
    endless, unknown, other = (
        lab.run(DOUBLE, body(f"return {value}")) for value in ("double(n)", "twice(n)", "n + ''")
    )

    assert "recursion ends" in feedback(endless) and "solution.py" not in feedback(endless)
    assert "'twice' is not defined" in feedback(unknown) and "File" not in feedback(unknown)
    assert "return n + ''" in feedback(other) and "selfdebug" not in feedback(other)
    assert "solution.py" in feedback(unknown, refined=False)


@pytest.mark.slow
def test_a_sets_pins_choose_the_versions_of_its_packages(lab):
    test = "import sortedcontainers\nassert sortedcontainers.__version__ == '2.3.0'"
    problem = replace(DOUBLE, tests=(test,), packages=frozenset(["sortedcontainers"]))
    pins = Pins(constraints="sortedcontainers==2.3.0\nunused==1\n")

    assert lab.run(replace(problem, pins=pins), RIGHT).passed
    assert not lab.run(problem, RIGHT).passed
