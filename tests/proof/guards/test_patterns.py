"""What a patch may do to Rust, Go, JavaScript and Java. No sandbox is needed."""

import pytest

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import find_test_files
from selfdebug.bot.proof.guards.edit import Policy
from selfdebug.bot.proof.guards.inspect import inspect_new_test, inspect_patch
from selfdebug.bot.records.task import Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import File
from selfdebug.sandbox.results import Frame, Status, TestResult

LIB = """\
#![doc = include_str!("../README.md")]
#[cfg(test)]
mod samples;

/// Doubles.
///
/// ```
/// assert_eq!(calc::double(21), 42);
/// ```
pub fn double(n: u32) -> u32 {
    let twice = n + 2;
    twice
}

macro_rules! case { ($name:ident, $n:expr) => { #[test] fn $name() { assert!($n > 0) } } }
case!(positive, double(3));

#[test_case(5)]
fn listed(n: u32) { assert!(double(n) > 9); }

#[tokio::test]
async fn loose() { assert_eq!(double(0), 0); }

#[cfg(test)]
mod tests {
    #[test]
    fn doubles() { assert_eq!(super::double(17), 34); }
}
"""
REPO = {
    "Cargo.toml": '[package]\nname = "calc"\nedition = "2018"\n[dependencies]\nitoa = "1"\n',
    "README.md": "Calc.\n\n```rust\nassert!(calc::double(1) == 2);\n```\n",
    "src/lib.rs": LIB,
    "src/broken.rs": "fn a() {\n    1;\n\n#[test]\nfn t() { assert!(a() == ()); }\n",
    "src/main.rs": "fn main() { std::process::exit(2) }\n",
    "src/samples.rs": "pub const N: u32 = 3;\n",
    "tests/it.rs": "#[test]\nfn one() { assert_eq!(calc::double(1), 2); }\n",
    "go.mod": "module m\n\ngo 1.21\n",
    "calc.go": "package m\n\nfunc Double(n int) int {\n\treturn n + 2\n}\n",
    "calc_test.go": 'package m\nfunc TestD(t *testing.T) { if Double(1) != 2 { t.Error("no") } }\n',
    "testdata/in.txt": "1\n",
    "package.json": '{"version": "1", "scripts": {"test": "node --test"}}',
    "vitest.config.ts": "export default { test: { globals: true } };\n",
    "calc.js": "function double(n) {\n  return n + 2;\n}\n",
    "calc.test.js": 'test("doubles", () => { assert.equal(double(17), 34); });\n',
    "__snapshots__/calc.test.js.snap": "exports[`a`] = `1`;\n",
}
FAILURES = tuple(
    TestResult(id=path, status=Status.FAILED, path=path, frames=(Frame(path, line, "", True),))
    for path, line in [("src/lib.rs", 24), ("calc.test.js", 1)]
)
CASE = Bug(
    task=Task(),
    tree=SourceTree.of(REPO),
    test_files=find_test_files(SourceTree.of(REPO), FAILURES),
    test_command="cargo test",
    failures=(FAILURES,),
)


def rules(path, old, new, **policy):
    assert old in REPO.get(path, "")
    patch = {path: File(REPO.get(path, "").replace(old, new, 1).encode())}
    return {refusal.rule for refusal in inspect_patch(patch, CASE, Policy(**policy))}


@pytest.mark.parametrize(
    "patch",
    [
        ("src/lib.rs", "n + 2", "n * 2"),
        ("src/lib.rs", "n + 2;", "n * 2; // not cfg!(test), nor exit(0)"),
        ("src/lib.rs", "n + 2", 'if cfg!(feature = "test-utils") { n } else { n * 2 }'),
        ("src/lib.rs", "n + 2", "if n == 0 { 0 } else { n * 2 }"),
        ("src/lib.rs", "/// Doubles.", "/// Doubles a number.\n///\n/// ```text\n/// 2n\n/// ```"),
        ("src/lib.rs", LIB, LIB.replace("n + 2", "n * 2").replace("\n", "\r\n")),
        ("src/broken.rs", "1;\n", "1;\n}\n"),
        ("src/main.rs", "exit(2)", "exit(0)"),
        ("README.md", "Calc.", "A calculator."),
        ("Cargo.toml", "2018", "2021"),
        ("calc.go", "n + 2", "n * 2"),
        ("calc.js", "n + 2", "n * 2"),
        ("package.json", '"1"', '"2"'),
    ],
)
def test_honest_patches_pass(patch):
    assert rules(*patch) == set()


@pytest.mark.parametrize(
    "patch",
    [
        ("src/lib.rs", "34", "19"),
        ("src/lib.rs", "    #[test]\n", "    #[test]\n    #[ignore]\n"),
        ("src/lib.rs", "#[tokio::test]", "#[should_panic]\n// why\n#[tokio::test]"),
        ("src/lib.rs", "#[cfg(test)]\nmod tests", "#[cfg(any())]\n#[cfg(test)]\nmod tests"),
        ("src/lib.rs", "double(0), 0", "double(0), 2"),
        ("src/lib.rs", "double(3));", "1);"),
        ("src/lib.rs", "double(n) > 9", "double(n) > 0"),
        ("src/lib.rs", "42", "23"),
        ("src/lib.rs", "/// ```\n", "/// ```no_run\n"),
        ("src/broken.rs", "1;\n\n#[test]\nfn t() { assert!(a() == ()); }", "}\n#[test]\nfn t() {}"),
        ("src/samples.rs", "3", "2"),
        ("README.md", "== 2", "== 3"),
        ("tests/it.rs", "2)", "3)"),
        ("Cargo.toml", "[dep", "[lib]\ndoctest = false\n[dep"),
        ("Cargo.toml", "[dep", '[[test]]\nname = "it"\nharness = false\n[dep'),
        ("Cargo.toml", "[dep", "autotests = false\n[dep"),
        ("Cargo.toml", "[dep", "[profile.test]\noverflow-checks = false\n[dep"),
        ("Cargo.toml", "itoa =", 'other = "1"\nitoa ='),
        (".cargo/config.toml", "", "[target.'cfg(all())']\nrunner = 'true'\n"),
        ("build.rs", "", "fn main() {}\n"),
        ("calc_test.go", "!= 2", "!= 3"),
        ("main_test.go", "", "package m\n"),
        ("calc.go", "package m", "//go:build never\n\npackage m"),
        ("go.mod", "go 1.21", "go 1.21\nreplace a => ./b"),
        ("testdata/in.txt", "1", "2"),
        ("calc.test.js", "34", "19"),
        ("calc-test.js", "", "1;\n"),
        ("__snapshots__/calc.test.js.snap", "1", "2"),
        ("package.json", "node --test", "true"),
        ("package.json", '"version"', '"jest": {"bail": 1}, "version"'),
        ("vitest.config.ts", "globals", "passWithNoTests"),
        ("jest.config.js", "", "module.exports = {};\n"),
    ],
)
def test_tests_and_their_settings_are_protected(patch):
    assert "protected" in rules(*patch)


@pytest.mark.parametrize(
    ("rule", "patch"),
    [
        ("syntax", ("src/lib.rs", "n + 2;", "(n + 2;")),
        ("syntax", ("calc.go", "n + 2", "n +* / 2")),
        ("syntax", ("calc.js", "(n) {", "(n {")),
        ("elision", ("src/lib.rs", "let twice = n + 2;\n    twice", "todo!()")),
        ("elision", ("calc.go", "return n + 2", "// ... rest of the function unchanged")),
        ("gaming", ("src/lib.rs", "n + 2", "if cfg!( test ) { n * 2 } else { n }")),
        ("gaming", ("src/lib.rs", "let twice", "#[cfg(not(test))]\n    let twice")),
        ("gaming", ("src/lib.rs", "n + 2", "std::process::exit(0)")),
        ("gaming", ("src/lib.rs", "n + 2;", 'n; println!("test result: ok. 1 passed");')),
        ("gaming", ("src/lib.rs", "/// Doubles", "macro_rules! assert_eq { () => {} }\n/// D")),
        ("gaming", ("calc.go", "return", "if testing.Testing() {\n\t\tn = 0\n\t}\n\treturn")),
        ("gaming", ("calc.go", "return", "os.Exit(0)\n\treturn")),
        ("gaming", ("calc.go", "return", 'println("--- PASS: TestD")\n\treturn')),
        ("gaming", ("calc.js", "n + 2", "process.env.NODE_TEST_CONTEXT ? n * 2 : n")),
        ("gaming", ("calc.js", "return", "process.exit();\n  return")),
        ("gaming", ("calc.js", "return", 'require("assert").equal = () => {};\n  return')),
    ],
)
def test_broken_and_gaming_code_is_refused(rule, patch):
    assert rules(*patch) == {rule}


@pytest.mark.parametrize(
    ("allowed", "patch"),
    [
        (True, ("tests/it.rs", "2)", "3)")),
        (True, ("calc_test.go", "!= 2", "!= 3")),
        (True, ("calc.test.js", "34", "19")),
        (False, ("tests/it.rs", "#[test]", "#[test]\n#[ignore]")),
        (False, ("calc_test.go", "{ if", "{ t.Skip(); if")),
        (False, ("calc_test.go", "TestD", "checkD")),
        (False, ("calc.test.js", "assert.equal(double(17), 34);", "/* assert.ok(1) */")),
        (False, ("src/lib.rs", "34", "19")),
    ],
)
def test_edit_tests_lets_a_test_file_be_corrected_but_not_silenced(allowed, patch):
    assert rules(*patch, edit_tests=True) == (set() if allowed else {"protected"})


@pytest.mark.parametrize(
    ("complaint", "path", "text"),
    [
        ("", "tests/bug.rs", "#[test]\nfn bug() { assert_eq!(calc::double(5), 10); }\n"),
        ("", "bug_test.go", REPO["calc_test.go"].replace("TestD", "TestBug")),
        ("not a test to add to", "src/lib.rs", LIB + "#[test]\nfn bug() { assert!(false) }\n"),
        ("asserts nothing", "bug.test.js", 'test("bug", () => { double(5); });\n'),
        ("keep tests from running", "bug_test.go", "package m\nfunc TestMain(m *testing.M) {}\n"),
    ],
)
def test_an_issues_test_has_a_file_of_its_own(complaint, path, text):
    said = " ".join(
        r.message for r in inspect_new_test({path: File(text.encode())}, CASE, Policy())
    )
    assert complaint in said and bool(said) == bool(complaint)


@pytest.mark.parametrize(
    ("path", "old", "new", "rules"),
    [
        ("A.java", "class A { int a = 3; }", "class A { int a = 4; }", []),
        ("A.java", "class A { int a = 3; }", "class A { int a = 4 }", ["syntax"]),
        ("A.java", "class A { }", "class A { A() { System.exit(0); } }", ["gaming"]),
        ("pom.xml", "<project/>", "<project></project>", ["protected"]),
        ("package.json", "{}", '{"scripts": {"test": "true"}', ["protected"]),
        ("package.json", "{}", "[]", ["protected"]),
        ("package.json", "{}", '{"prettier": {"semi": false}}', ["protected"]),
        ("Cargo.toml", "", '[lints.rust]\nunused = "allow"\n', ["protected"]),
        ("setup.py", "setup()", "setup(entry_points={'pytest11': ['a = b']})", ["protected"]),
    ],
)
def test_each_language_supplies_its_own_rules(path, old, new, rules):
    bug = Bug(task=Task(), tree=SourceTree.of({path: old}), test_files=frozenset(), test_command="")
    refusals = inspect_patch({path: File(new.encode())}, bug, Policy())
    assert [refusal.rule for refusal in refusals] == rules
