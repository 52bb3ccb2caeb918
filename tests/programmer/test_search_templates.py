"""Each kind of slip is mended with the edit that a person would make, within a few tries."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfdebug.bot.programmer.search.candidates import rank_candidates
from selfdebug.bot.programmer.search.programmer import SearchProgrammer
from tests.evidence.samples import case_of, failure, ran
from tests.programmer.quickbench import PATH, QuickBench

MOST_RUNS = 30

# «wrong|right» marks the slip.
SLIPS = {
    "boundary": ("def f(age):\n    return age «>|>=» 18", "f(18) == True", "f(17) == False"),
    "operator": ("def f(a, b):\n    return (a)«-|+»(b)", "f(5, 3) == 8", "f(2, 9) == 11"),
    "augmented": (
        "def f(xs):\n    n = 0\n    for x in xs:\n        n «=|+=» x\n    return n",
        "f([2, 5]) == 7",
    ),
    "brackets": ("def f(a, b):\n    return «a + b|(a + b)» / 2", "f(4, 10) == 7", "f(2, 2) == 2"),
    "boolean": (
        "def f(a, b):\n    return a «or|and» b",
        "f(1, 0) == 0",
        "f(0, 1) == 0",
        "f(1, 1) == 1",
    ),
    "negation": ("def f(a):\n    if «not |»a.isdigit():\n        return 'n'", "f('1') == 'n'"),
    "falsy zero": (
        "def f(n):\n    return n if n«| is not None» else 'no'",
        "f(0) == 0",
        "f(2) == 2",
        "f(None) == 'no'",
    ),
    "range": ("def f(n):\n    return list(range(1, n«| + 1»))", "f(3) == [1, 2, 3]"),
    "extra one": (
        "def f(xs):\n    return xs[len(xs)«| - 1»]",
        "f([4, 7]) == 7",
        "f([1, 2, 9]) == 9",
    ),
    "constant": ("HOUR = «61|60»\n\n\ndef f(n):\n    return n * HOUR", "f(2) == 120"),
    "pair": ("def f(xs):\n    return «min|max»(xs)", "f([1, 9, 4]) == 9"),
    "variable": (
        "def f(width, height):\n    return width / «width|height»",
        "f(15, 5) == 3",
        "f(3, 3) == 1",
    ),
    "swap": ("def f(a, b):\n    return divmod(«b, a|a, b»)", "f(7, 2) == (3, 1)"),
    "argument": (
        "def g(x, up=0):\n    return x + up\n\n\ndef f(x, up):\n    return g(x«|, up=up»)",
        "f(1, 5) == 6",
    ),
    "spelling": ("def f(total):\n    return «totl|total» * «totl|total»", "f(3) == 9"),
    "method": ("def f(s):\n    return s.«uper|upper»()", "f('a') == 'A'"),
    "definition": (
        "class A:\n    def «doubel|double»(self, n):\n        return 2 * n",
        "A().double(4) == 8",
    ),
    "key": (
        "def f():\n    d = {'price': 3}\n    return d['«prise|price»'] + d['price']",
        "f() == 6",
    ),
    "import": (
        '"""Doc."""\n\n«|import math\n»import re\n\n\ndef f(n):\n    return math.sqrt(n)',
        "f(9) == 3",
    ),
    "from import": (
        "«|from collections import Counter\n\n\n»def f(s):\n    return Counter(s)['a']",
        "f('aa') == 2",
    ),
    "return": ("def f(xs):\n    «|return »sorted(xs)", "f([2, 1]) == [1, 2]"),
    "result": ("def f(n):\n\tout = [n]\n\tout.append(n)«|\n\treturn out»", "f(2) == [2, 2]"),
    "early return": (
        "def f(xs):\n    n = 0\n    for x in xs:\n        n += x\n    «    |»return n",
        "f([2, 5]) == 7",
    ),
    "empty": (
        "def f(xs):\n    «|if not xs:\n        return 0\n    »return sum(xs) / len(xs)",
        "f([]) == 0",
        "f([2, 6]) == 4",
    ),
    "none": (
        "def f(s):\n    «|if s is None:\n        return None\n    »return s.strip()",
        "f(None) == None",
        "f('') == ''",
        "f(' a ') == 'a'",
    ),
    "conversion": ("def f(n):\n    return 'no ' + «n|str(n)»", "f(3) == 'no 3'"),
    "except": (
        "def f(s):\n    try:\n        return int(s)\n"
        "    except «ValueError|(ValueError, TypeError)»:\n        return -1",
        "f(None) == -1",
        "f('x') == -1",
    ),
    "deletion": ("def f(xs):\n«    xs.reverse()\n|»    return xs", "f([3, 1, 2]) == [3, 1, 2]"),
    "endless": (
        "def f(n):\n    while n > 0:\n        n «+=|-=» 2\n    return n",
        "f(3) == -1",
        "f(4) == 0",
    ),
    "colon": ("def f(n):\n    if n«|:»  # why\n        return 2", "f(1) == 2"),
    "bracket": ("def f(n):\n    x = abs(n«|)»\n    return x", "f(-2) == 2"),
    "wide characters": (
        "def f(n):\n    return f'é漢{n «-|+» n}' + 'é' * 0",
        "f(2) == 'é漢4'",
        "f(3) == 'é漢6'",
    ),
}


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_mended(name):
    marked, *checks = SLIPS[name]
    wrong, right = (re.sub(r"«([^|]*)\|([^»]*)»", side, marked) + "\n" for side in (r"\1", r"\2"))
    bench = QuickBench(wrong.encode(), *checks)

    patch = SearchProgrammer(MOST_RUNS, bench.clock).propose(
        bench.case(), [], bench, fresh_start=False
    )

    assert patch.changes[PATH].data.decode() == right


def test_syntax_too_new_for_this_interpreter_elsewhere_in_the_file_is_no_obstacle():
    source = "lazy??? import os\n\n\nclass Cart:\n    def full(self):\n        return self.n > 3\n"
    case = case_of({PATH: source}, [failure()], coverage=ran(test_it=[6]))

    best = rank_candidates(case, case.failures[0])[0]

    assert best.text == source.replace(">", ">=")
    assert best.code.compiles_with(best.edit)


def test_an_import_is_copied_from_another_file_of_the_repo():
    files = {PATH: "import os\n\nx = np.pi\n", "other.py": "import os, numpy as np\n"}
    failed = failure(kind="NameError", message="name 'np' is not defined", frames=[(PATH, 3)])
    case = case_of(files, [failed])

    assert rank_candidates(case, [failed])[0].text == "import os\nimport numpy as np\n\nx = np.pi\n"


FRAGMENTS = [
    "return a[1:-1], (b) < c <= 0x10",
    "x = f'{a!r:>{b}} é {c + 1}'; y = lambda: (yield)",
    "if not (a and  # (\n  b): continue",
    "del a.b[c]",
    "a @= -1e999 ** 2j",
    "print(*a, **b, c=[d for d in e if d])",
    "try: pass\n except* E: raise",
    "match a:\n  case [1, *b] | {'k': None}: b",
    "isinstance()",
    "def (",
]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=3),
    st.sampled_from(["AssertionError", "NameError", "KeyError", "TypeError", "SyntaxError"]),
)
def test_odd_code_gives_edits_that_stay_in_the_file(fragments, kind):
    source = "def f(a, b):\n " + "\n ".join(fragments)
    failed = failure(kind=kind, message="name 'c' 'NoneType'", frames=[(PATH, 2, "f")])

    for candidate in rank_candidates(case_of({PATH: source.encode()}, [failed]), [failed]):
        for (start, end), _ in candidate.edit.splices:
            assert 0 <= start <= end <= len(source)


def test_where_many_tests_pass_an_edit_that_changes_few_results_goes_first():
    source = "def f(a, b):\n    return max(a, b) or a is None\n"

    def best(**passing):
        case = case_of({PATH: source}, [failure()], coverage=ran(test_it=[2], **passing))
        return rank_candidates(case, case.failures[0])[0].text

    assert "min(a, b)" in best()
    assert "or not a" in best(**{f"test_{n}": [2] for n in range(30)})
