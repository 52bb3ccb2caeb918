"""Outlines, suspects and prompts outside Python, where there is no coverage."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.bot.diagnosis.context import pack_context
from selfdebug.bot.diagnosis.suspects import rank_suspects
from selfdebug.sandbox.languages.registry import outline_of
from tests.support.bugs import case_of, failure

OUTLINES = {
    "a.rs": (
        "use a::b;\nconst X: i32 = 1;\n/// Doc.\n#[derive(Debug)]\nstruct A<T>(T);\n"
        "impl<T> Tr for A<T> {\n  fn f(&self) {\n  }\n}\n"
        "#[cfg(test)]\nmod tests {\n  #[test]\n  fn t() {}\n}\n",
        "import 1-1, X 2-2, A 3-5, A{ 6-6, A.f() 7-8, tests{! 10-11, tests.t()! 12-13",
    ),
    "a.go": (
        "package a\nconst (\n A = 1\n B = 2\n)\nvar T = 1 // Aside.\n// F is.\n"
        "func (s *S[K]) F() {\n}\nfunc G() {}\n",
        "import 1-1, A 2-5, T 6-6, S.F() 7-9, G() 10-10",
    ),
    "a.ts": (
        'const r = require("y");\nexport const f = (x) => x;\nexport default class A {\n'
        "  g = () => 1;\n  m() {}\n}\nexports.h = function () {};\n"
        "module.exports = {\n  k() {},\n};\n"
        'describe("s", () => {\n  it.each([1])("does it", () => {\n  });\n});\n',
        "import 1-1, f() 2-2, A{ 3-3, A.g() 4-4, A.m() 5-5, h() 7-7, exports{ 8-8, "
        "exports.k() 9-9, s{! 11-11, s.does it()! 12-13",
    ),
    "wrapped.js": ("(function () {\n  function f() {}\n})();\n", "{ 1-1, f() 2-2"),
    "A.java": (
        "import a.B;\nclass A {\n  int X = 1, Y = 2;\n  A() {}\n  enum E {\n    P;\n"
        "    int z() { return 1; }\n  }\n}\n",
        "import 1-1, A{ 2-2, A.X 3-3, A.A() 4-4, A.E{ 5-5, A.E.P 6-6, A.E.z() 7-7",
    ),
}


@pytest.mark.parametrize("path", OUTLINES)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_outline(path, ending):
    source, expected = OUTLINES[path]

    def label(unit):
        mark = {"FUNCTION": "()", "CLASS": "{"}.get(unit.shape.name, "") + "!" * unit.is_test
        name = "import" if unit.shape.name == "IMPORT" else unit.name + mark
        return f"{name} {unit.first_line}-{unit.last_line}"

    assert ", ".join(map(label, outline_of(path, source.replace("\n", ending)))) == expected


PIECES = ["fn f()", "class A", "func ", "it('a', () => ", "{", "}", "(", ")", "\n", "x = ", "//é"]


@given(st.sampled_from(list(OUTLINES)), st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_has_an_outline_within_its_lines(path, text):
    for unit in outline_of(path, text):
        assert 1 <= unit.first_line <= unit.last_line <= text.count("\n") + 1


def test_deep_and_minified_files_stay_small():
    assert len(outline_of("a.rs", "mod a {\n" * 2000 + "}\n" * 2000)) < 30
    assert len(outline_of("a.js", "function f(){};" * 2000)) == 1


def many(template):
    return "".join(template.replace("N", str(n)) for n in range(150))


BUG = "a + b + 1"
PROJECTS = {
    "rust": (
        {
            "src/lib.rs": "mod util;\npub fn bill(a: i32) -> i32 {\n  util::join(a, 2)\n}\n"
            "#[cfg(test)]\nmod tests {\n  #[test]\n  fn works() {\n"
            "    assert_eq!(super::bill(1), 3);\n  }\n}\n",
            "src/util.rs": many("fn fN() {}\n") + f"pub fn join(a: i32, b: i32) {{\n  {BUG}\n}}\n",
        },
        "tests::works",
        "src/lib.rs",
    ),
    "go": (
        {
            "shop/a.go": "package shop\nfunc Bill(a int) int {\n return join(a, 2)\n}\n",
            "shop/b.go": many("func fN() {}\n") + f"func join(a, b int) int {{\n return {BUG}\n}}",
            "shop/a_test.go": "package shop\nfunc TestWorks(t *T) {\n check(Bill(1), 3)\n}\n",
        },
        "example.com/m/shop::TestWorks/small",
        "shop/a_test.go",
    ),
    "typescript": (
        {
            "src/a.ts": "import {join} from './b';\nexport const bill = (a) => join(a, 2);\n",
            "src/b.ts": many("function fN() {}\n") + f"export const join = (a, b) => {BUG};\n",
            "src/a.test.js": "describe('shop', () => {\n  it('works', () => {\n"
            "    expect(bill(1)).toBe(3);\n  });\n});\n",
        },
        "shop > works",
        "src/a.test.js",
    ),
    "java": (
        {
            "src/main/Shop.java": "class Shop {\n  int bill(int a) { return Util.join(a, 2); }\n}",
            "src/main/Util.java": "class Util {\n"
            + many("  void fN() {}\n")
            + f"  static int join(int a, int b) {{ return {BUG}; }}\n}}\n",
            "src/test/ShopTest.java": "class ShopTest {\n  @Test\n  void works() {\n"
            "    assertEquals(new Shop().bill(1), 3);\n  }\n}\n",
        },
        "ShopTest::works()",
        "src/test/ShopTest.java",
    ),
}


@pytest.mark.parametrize("language", PROJECTS)
@pytest.mark.parametrize("names_its_file", [True, False])
def test_the_prompt_holds_the_test_and_what_it_calls_two_files_away(language, names_its_file):
    files, test_id, path = PROJECTS[language]
    failed = failure(id=test_id, path=path if names_its_file else "", message="4 is not 3")
    case = case_of(files, [failed])
    case = replace(case, suspects=rank_suspects(case))

    tests, code = pack_context(case, 1500).split("## Suspect code")

    assert [s.name.rpartition(".")[2].lower() for s in case.suspects[:2]] == ["bill", "join"]
    assert "ill(1)" in tests
    assert BUG in code
    assert f"```{language}\n" in code
    assert "f70()" not in code
