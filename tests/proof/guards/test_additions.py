"""A patch may add tests, so long as the existing ones mean what they did."""

import re

import pytest

from selfdebug.bot.proof.guards.additions import added_tests, without_added_tests
from tests.support.guards import case_of, changes_of, inspect, rules

# `@@x` marks a place where a case below inserts its text.
FILES = {
    "tests/test_m.py": """import pytest
from m import f@@name
@@import
ROWS = [(1, 2)@@table]
WANT = [1@@want]

@pytest.mark.parametrize("a, b", [(2, 4)@@row])
@@decorator
def test_f(a, b):
    got = abs(f(a))
    assert got == b@@body

@pytest.mark.parametrize("a, b", ROWS)
def test_g(a, b, tmp_path):
    assert [f(a)] == WANT

class TestMore:
    def test_one(self):
        assert f(1)
@@method
@@end
""",
    "m.test.js": """const { f } = require("./m");
@@import
describe("f", () => {
  it.each([[1, 2]@@row])("doubles", (a, b) => { expect(f(a)).toEqual([b@@want]); });
  @@method
});
@@end
""",
    "m_test.go": """package m
import (
\t"testing"@@import
)
func TestF(t *testing.T) {
\tcases := []row{
\t\t{1, 2},@@row
\t}
\tfor _, c := range cases { if F(c.a) != len(c.b) { t.Error(c) } }
}
@@end
""",
    "tests/it.rs": "use m::f;\n@@import\n@@start\n#[test]\nfn one() { assert!(f(1)); }\n@@end\n",
    "src/lib.rs": """pub fn f() {}
#[cfg(test)]
mod tests {
    use super::*;
    @@start
    #[test]
    fn one() { assert!(f()); }
    @@method
}
""",
    "src/test/MTest.java": "class MTest {\n  @Test void one() { assertTrue(f()); }\n@@method\n}\n",
}
REPO = {path: re.sub(r"@@\w+", "", text) for path, text in FILES.items()}
PY, JS, GO, RS, LIB, JAVA = FILES
NEW = "def test_new():\n    got = f(4)\n    assert got == 8"


def inserted(path, place, text):
    return {path: re.sub(r"@@\w+", lambda m: text if m[0][2:] == place else "", FILES[path])}


@pytest.mark.parametrize(
    "files",
    [
        inserted(PY, "end", NEW),
        inserted(PY, "end", f"@pytest.mark.skipif(WINDOWS, reason='paths')\n{NEW}"),
        inserted(PY, "end", "@pytest.fixture\ndef sample(): return 1\nclass TestNew:\n  x = 1"),
        inserted(PY, "name", ", half"),
        inserted(PY, "import", "import math\nfrom m import f, g"),
        inserted(PY, "row", ", (3, 6)"),
        inserted(PY, "table", ", pytest.param(3, 6, id='odd')"),
        inserted(PY, "method", "    def test_two(self):\n        assert f(2)"),
        {"tests/test_new.py": f"from m import f\n{NEW}\n"},
        {"tests/test_new.py": f"{NEW} + len(open('rows.csv'))\n", "tests/rows.csv": "1\n"},
        inserted(JS, "method", 'it("halves", () => { expect(f(1)).toBe(2); });'),
        inserted(JS, "end", 'describe("g", () => { beforeEach(reset); it("doubles", g); });'),
        inserted(JS, "import", 'const { g } = require("./m");'),
        inserted(JS, "row", ", [2, 4]"),
        inserted(GO, "row", "\n\t\t{2, 4},"),
        inserted(GO, "import", '\n\t"strings"'),
        inserted(GO, "end", "func TestG(t *testing.T) { t.Error(1) }"),
        inserted(RS, "start", "#[test]\nfn two() { assert!(f(2)); }"),
        inserted(LIB, "method", "#[test]\n    fn two() { assert!(f()); }"),
        inserted(JAVA, "method", "  @Test void two() { assertTrue(f()); }"),
    ],
)
def test_tests_may_be_added(files):
    changes, case = changes_of(files), case_of(REPO)

    assert inspect(files, case) == ()
    assert added_tests(changes, case) == tuple(sorted(files))
    assert all(f == case.tree.file(p) for p, f in without_added_tests(changes, case).items())


@pytest.mark.parametrize(
    "files",
    [
        inserted(PY, "want", ", 2"),
        inserted(PY, "body", " or True"),
        inserted(PY, "decorator", "@pytest.mark.xfail"),
        inserted(PY, "end", "def test_f(): pass"),
        inserted(PY, "end", "def abs(n): return 4"),
        inserted(PY, "end", "WANT = [3]"),
        inserted(PY, "end", "WANT.clear()"),
        inserted(PY, "end", "import m\nm.f = max"),
        inserted(PY, "end", "pytestmark = pytest.mark.skip"),
        inserted(PY, "end", "@pytest.fixture\ndef tmp_path(): return 1"),
        inserted(PY, "end", "@pytest.fixture(autouse=True)\ndef quiet(): pass"),
        inserted(PY, "import", "from fakes import f"),
        inserted(PY, "import", "from fakes import *"),
        inserted(PY, "name", ", half as abs"),
        inserted(PY, "method", "    def test_one(self): pass"),
        inserted(PY, "method", "    def setup_method(self): pass"),
        {"tests/test_new.py": f"import m\nm.f = max\n{NEW}\n"},
        {"tests/test_new.py": f"pytest_plugins = ['x']\n{NEW}\n"},
        {"tests/conftest.py": f"{NEW}\n"},
        {"tests/helpers.py": "X = 1\n"},
        inserted(JS, "want", ", 2"),
        inserted(JS, "method", 'it.only("halves", () => {});'),
        inserted(JS, "method", "beforeEach(() => { reset(); });"),
        inserted(JS, "method", "const f = () => [2];"),
        inserted(JS, "import", 'jest.mock("./m");'),
        inserted(GO, "end", "func len(s string) int { return 2 }"),
        inserted(GO, "end", "func init() { F = nil }"),
        inserted(RS, "start", "#[ignore]"),
        inserted(RS, "import", "use fakes::f;"),
        inserted(LIB, "start", "fn f() -> bool { true }"),
        inserted(JAVA, "method", "  @BeforeEach void reset() { M.on = false; }"),
        inserted(JAVA, "method", "  boolean f() { return true; }"),
    ],
)
def test_an_addition_may_not_act_on_existing_tests(files):
    case = case_of(REPO)

    assert "protected" in rules(inspect(files, case))
    assert not added_tests(changes_of(files), case) or "conftest" in next(iter(files))


def test_a_fix_is_told_from_the_test_that_it_adds_to_the_same_file():
    fixed = REPO[LIB].replace("f() {}", "f() { g() }")
    both = inserted(LIB, "method", "#[test]\nfn two() {}")[LIB].replace("f() {}", "f() { g() }")

    assert without_added_tests(changes_of({LIB: both}), case_of(REPO)) == changes_of({LIB: fixed})
