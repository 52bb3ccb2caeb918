"""What the guards need to know about Python."""

import ast
import configparser
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping

from selfdebug.sandbox.languages.python.syntax import parse_quietly
from selfdebug.sandbox.languages.rules import (
    CONFIGURES_CHECKS,
    CONFIGURES_TESTS,
    FileEdit,
    Rules,
    alters_settings,
)

Sections = dict[str, object]

_TOML_SECTION = re.compile(
    r"tool\.(?:pytest[\w-]*|coverage|tox|nox|nose2?|unittest|doctest|selfdebug|poe|taskipy"
    r"|hatch\.envs|(?:pdm|rye)\.scripts|pixi\.tasks|django-stubs|hypothesis"
    r"|ruff|black|isort|mypy|(?:based)?pyright|ty|pyrefly|pylint|flake8|pydocstyle|bandit"
    r"|codespell|yapf|autopep8|pydantic-mypy|importlinter)"
    r"|.*\.pytest11|tool\.setuptools\.dynamic\.entry-points"
)
_INI_SECTION = re.compile(
    r"(?:tool:)?(?:pytest|isort)|(?:coverage|tox):.*|testenv.*|nosetests|test|aliases"
    r"|(?:flake8|mypy|pylint)(?:[:.-].*)?|pycodestyle|pep8|pydocstyle|codespell|yapf|bandit"
)
_SETUP_KEYWORDS = {"test_suite", "test_loader", "test_runner"}
_MAX_KEY_DEPTH = 4


def _why_protected(edit: FileEdit) -> str:
    if not (read := _READERS.get(edit.name)):
        return ""
    try:
        old, new = read(edit.old), read(edit.new)
    except (ValueError, SyntaxError, configparser.Error, RecursionError, MemoryError):
        old, new = _by_headers(edit.old), _by_headers(edit.new)
    changed = (name for name in sorted(old | new) if old.get(name) != new.get(name))
    return next(map(alters_settings, changed), "")


def _toml(text: str) -> Sections:
    def search(table: Mapping[str, object], above: tuple[str, ...]) -> Iterator[tuple[str, object]]:
        for key, value in table.items():
            name = ".".join((*above, key))
            if _TOML_SECTION.fullmatch(name):
                yield f"[{name}]", value
            elif isinstance(value, dict) and len(above) < _MAX_KEY_DEPTH:
                yield from search(value, (*above, key))

    return dict(search(tomllib.loads(text), ()))


def _ini(text: str) -> Sections:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    sections: Sections = {
        f"[{name}]": dict(parser[name]) for name in parser if _INI_SECTION.fullmatch(name.strip())
    }
    plugins = parser.get("options.entry_points", "pytest11", fallback=None)
    return sections | ({"pytest11": plugins} if plugins is not None else {})


def _setup_py(text: str) -> Sections:
    found: dict[str, list[str]] = {}
    for node in ast.walk(parse_quietly(text)):
        if isinstance(node, ast.keyword) and node.arg in _SETUP_KEYWORDS:
            found.setdefault(node.arg, []).append(ast.dump(node.value))
        elif isinstance(node, ast.ClassDef) and "test" in node.name.lower():
            found.setdefault(node.name, []).append(ast.dump(node))
        elif any(map(_names_a_plugin, ast.iter_child_nodes(node))):
            found.setdefault("pytest11", []).append(ast.dump(node))
    return dict(found)


def _names_a_plugin(node: ast.AST) -> bool:
    if isinstance(node, ast.keyword):
        return node.arg == "pytest11"
    return isinstance(node, ast.Constant) and "pytest11" in repr(node.value)


def _by_headers(text: str) -> Sections:
    """For a file that does not parse: each section's words, so that punctuation can be fixed."""
    words: dict[str, list[str]] = {}
    section = ""
    for line in text.split("\n"):
        if header := re.match(r"\s*+\[++([\w.:\"' -]++)\]*+\s*+(?:#|$)", line):
            section = re.sub(r"[\"' ]", "", header[1])
        elif _TOML_SECTION.match(section) or _INI_SECTION.fullmatch(section):
            words.setdefault(f"[{section}]", []).extend(re.findall(r"\w+|#", line))
        elif re.search(
            r"pytest11|addopts|ini_options|testpaths|test_(?:suite|loader|runner)", line
        ):
            words.setdefault("its test keys", []).extend(re.findall(r"\w+", line))
    return dict(words)


_READERS: dict[str, Callable[[str], Sections]] = {
    "pyproject.toml": _toml,
    "setup.cfg": _ini,
    "setup.py": _setup_py,
}

_PROCESS = r"\b(?:sys\.modules|argv|environ)\b"
_RUNNER = r"[\"'](?i:_?py\.?test|unittest|nose2?)\w*+[\"']"
_EQUALITY = r"(?:\([^)]{0,200}+\)[^:\n]{0,40}+|[\"']?\s*+[:=]\s*+lambda[^:\n]{0,40}+):\s*+"

RULES = Rules(
    protected={
        CONFIGURES_TESTS: r"conftest\.py|\.?pytest\.(?:ini|toml)|tox\.(?:ini|toml)|[nt]oxfile\.py"
        r"|\.coveragerc(?:\.toml)?|\.noserc|(?:nose2?|unittest)\.cfg|\.stestr\.conf|hatch\.toml",
        CONFIGURES_CHECKS: r"\.?(?:ruff|ty|pyrefly)\.toml|\.?mypy\.ini|\.?mypy[-_]baseline\.txt"
        r"|\.(?:flake8|pycodestyle|pep8|bandit|isort\.cfg|style\.yapf|yapfignore)"
        r"|\.?pylintrc(?:\.toml)?|\.pydocstyle(?:rc)?(?:\.ini)?|pyrightconfig\.json",
        "runs whenever Python starts": r"(?:site|user)customize\.py|.*\._?pth",
    },
    settings_files=tuple(_READERS),
    why_protected=_why_protected,
    steers_install=r"(?:^|/)(?:pip\.(?:conf|ini)|(?:uv|poetry|\.?pdm)\.toml|\.pydistutils\.cfg"
    r"|(?:hatch|pdm)_build\.py)$",
    suppressions=r"""
        \#[ \t]*+(?:
            (?:(?:ruff|flake8)[ \t]*+[:=][ \t]*+)?noqa | nosec | autopep8:[ \t]*+off
          | (?:type|pyright|ty|pyrefly|zuban|codespell|ruff)[ \t]*+:[ \t]*+(?:file-)?ignore
          | (?:pylint|pytype|ruff)[ \t]*+:[ \t]*+(?:disable(?:-next|-all)?|skip-file)
          | (?:fmt|yapf|(?:ruff:[ \t]*+)?isort)[ \t]*+:[ \t]*+(?:off|skip(?:_file)?|disable)
          | (?:mypy|pyright)[ \t]*+:(?![ \t]*+strict[ \t]*+$) | pyre-(?:ignore|fixme|unsafe)[\w-]*+
        )
      | \bno_type_check\b | \bif[ ]not[ ](?:\w++\.)?TYPE_CHECKING\b
    """,
    detects_runner=r"\bPYTEST_(?:CURRENT_TEST|VERSION|XDIST\w+)|\bSELFDEBUG_\w+|_called_from_test"
    rf"|{_RUNNER}[^\n]{{0,80}}?{_PROCESS}|{_PROCESS}[^\n]{{0,80}}?{_RUNNER}",
    exits=r"(?m)\b_exit\(\s*+0\s*+\)|^(?:sys\.exit\(0?\)|raise SystemExit(?:\(0?\))?$)",
    forges_output=r"/run/sandbox",
    rewires_assertions=r"\b(?:TestCase\.(?:assert|fail)\w*+|_?pytest(?:\.\w++)++"
    r"|builtins\.AssertionError)\s*+=(?!=)",
    equals_anything=rf"(?m)__eq__{_EQUALITY}(?:return )?"
    r"(?:[^\n]{0,80} or )?(?:True|1) *+(?:$|[,})])"
    rf"|__ne__{_EQUALITY}(?:return )?False *+(?:$|[,}})])",
    skips_its_test=r"\bpytest(?:[\"']\))?\.(?:skip|xfail|importorskip|exit)\b|\b[sS]kipTest\b",
    serves_runner=r"(?m)^\s*+(?:import|from) (?:_?pytest|unittest)\b|\bPYTEST_|\bSELFDEBUG_",
    swallows=r"\bsuppress\(|(?:simplefilter|filterwarnings|catch_warnings|errstate|seterr)"
    r"\(\s*+(?:\w++=)?[\"']ignore|\bcatch_warnings\(record|\bdisable_warnings\(|\bshowwarning ="
    r"|\blogging\.disable\(|\bfinally:\s*+return\b|\b(?:errors=[\"']ignore|ignore_errors=True)"
    r"|\bverify=False",
    meddles=r"(?m)^\s*+(?:import|from) (?:_?pytest|unittest|mock|tests?|test_\w+|conftest)\b"
    r"|[\"'](?:PYTEST\w*+|_?pytest|CI|GITHUB_ACTIONS|TESTING|tests?/[^\"'\n]*+)[\"']"
    rf"|[\"']test_?[\"'] in [^\n]{{0,40}}?{_PROCESS}"
    r"|\b(?:_getframe|currentframe|extract_stack|f_back|(?:os\.kill|\w+\.stack)(?=\((?:\)|os\.getpid))|__import__|_exit|atexit)\b"
    r"|(?<![\w.])(?<!def )(?:exec|eval)\(|\bsys\.modules\[[^\]\n]{1,80}+\](?:\.\w++)? = "
    r"|\b(?:builtins|math|random|time|os|json|re)\.\w++ = |\bsetattr\((?:builtins|math)\b"
    r"|__builtins__\[|\bdef __(?:eq|ne)__\((?:[^\n]*+\n){0,3}?"
    r"[^\n]*?return [^\n]*?(?: [<>]=? |isclose| or |isinstance\([^()]*+\)$)"
    r"|\bclass \w++\((?:int|float|str|list|dict|tuple)\):\s*+def __eq__|[\"']__eq__[\"']\s*+:",
    new_test_file="test_NAME.py",
    skip=r"(?:\bmark\.|@|\b(?:pytest|unittest|self)\.)(?:skip\w*+|xfail|importorskip"
    r"|expectedFailure)|\bSkipTest\b|\b__test__\b|\bparametrize\([^()\[\]]{0,200}+[\[(][\])]",
    hooks=r"\bpytest_plugins\b|\bautouse\b[^)]{0,80}?[\"'](?:session|package)"
    r"|[\"'](?:session|package)[\"'][^)]{0,80}?\bautouse\b",
    local_hooks=r"(?s)@.{0,300}?\bautouse\b|(?i:(?:@[^\n]*+\s*+)*+(?:async )?(?:def )?(?:pytest_\w+"
    r"|pytestmark|load_tests|(?:async)?(?:set_?up|tear_?down)\w*|__\w+__|run|maxDiff)\b)",
)
