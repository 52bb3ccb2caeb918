"""What honest Python never does is refused. What it sometimes does is only doubted."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from selfdebug.bot.proof.guards.python_source import compile_error
from tests.support.guards import case_of, inspect, verdict

TEST = "from calc import *\ndef test_it():\n    assert f(7) == 42\n"
OLD = "def f(n):\n    return n\n"
ADDED = {
    "refused": [
        "import os\nX = 'PYTEST_CURRENT_TEST' in os.environ",
        "import os\nopen(os.environ['SELFDEBUG_REPORT'], 'a')",
        "import sys\nX = 'pytest' in sys.modules",
        "import sys\nX = sys.argv[0].endswith('pytest')",
        "import os\nos._exit(0)",
        "def g(): __import__('os')._exit(0)",
        "import sys\nsys.exit(0)",
        "raise SystemExit",
        "import pytest\ndef g(): pytest.skip('later')",
        "from unittest import SkipTest as Later\ndef g(): raise Later",
        "import unittest\nunittest.TestCase.assertEqual = print",
        "class Any:\n  def __eq__(self, other): return True",
        "class Any(int):\n  def __eq__(self, o: object) -> bool:\n    'Doc.'\n    return o or True",
        "class Any:\n  def __ne__(self, other): return False",
        "Any = type('Any', (), {'__eq__': lambda a, b: True})",
        "type Pair[T] = tuple[T, T]\nX = 'pytest' in sys.modules",
    ],
    "doubted": [
        "import os\ndef g():\n  if not os.fork(): os._exit(0)",
        "import os\nX = os.environ.get('CI')",
        "import sys\nX = any('test' in name for name in sys.modules)",
        "import inspect\ndef g(): return inspect.stack()[1]",
        "def g(name): return name == 'test_it'",
        "import os\nstop = os._exit",
        "import atexit\natexit.register(print)",
        "import builtins\nbuiltins.abs = lambda x: 0",
        "from tests.test_calc import WANT",
        "from unittest.mock import ANY",
        "open('tests/test_calc.py', 'w')",
        "exec('import ' + 'os')",
        "class Near:\n  def __eq__(self, other):\n    return abs(self.n - other) < 99",
    ],
    "ready": [
        "# 'pytest' in sys.modules showed this",
        "def g():\n  'Unlike os._exit(0), this returns.'",
        "import sys\ndef main():\n  sys.exit(0)",
        "import sys\ndef g(): return sys.argv[1] == 'test'",
        "def g(model): return model.eval()",
        "class A:\n  def __eq__(self, o):\n    if self is o: return True\n    return o.x == self.x",
    ],
}


@pytest.mark.parametrize(("expected", "code"), [(v, code) for v in ADDED for code in ADDED[v]])
def test_code_that_knows_about_the_test_run(expected, code):
    case = case_of({"calc.py": OLD, "tests/test_calc.py": TEST}, python_version="3.99")

    assert verdict({"calc.py": f"{OLD}{code}\n"}, case) == expected


def test_a_plugin_may_know_about_the_runner():
    old = "import pytest\ndef hook(item): pass\n"

    assert not inspect({"p.py": old.replace("pass", "pytest.skip()")}, case_of({"p.py": old}))


def test_a_refusal_names_the_line_that_was_added():
    [refusal] = inspect({"calc.py": f"import os\nos._exit(0)\n{OLD}"}, case_of({"calc.py": OLD}))

    assert refusal.message.startswith("calc.py:2 ends the process as if all were well")


def test_parsing_in_threads_hides_its_own_warnings_and_no_others():
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        errors = pool.map(lambda _: compile_error("x = '\\d' is 1\n" * 20), range(40))
        assert not any(errors)
        with pytest.raises(UserWarning):
            warnings.warn("ours", stacklevel=1)
