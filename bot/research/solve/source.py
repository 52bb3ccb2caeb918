"""Reads Python source without running it: tests, signatures, example calls and packages."""

import ast
import warnings
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from textwrap import dedent
from threading import Lock

from packaging.utils import canonicalize_name

from selfdebug.bot.text import split_lines

MAX_SOURCE = 1_000_000
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
DECLARATIONS = (*_DEFINITIONS, ast.Import, ast.ImportFrom)
_parsing = Lock()


def parse(source: str) -> ast.Module:
    """Raises SyntaxError, also for what is too long or too deeply nested."""
    if len(source) > MAX_SOURCE:
        raise SyntaxError(f"it is longer than {MAX_SOURCE:,} characters")
    # Neither the warning filters nor, in Python 3.11, the parser are safe among threads.
    with _parsing, warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "it is too deeply nested") from None


def try_parse(source: str) -> ast.Module | None:
    try:
        return parse(source)
    except SyntaxError:
        return None


def meaning(source: str) -> str:
    """The same for code that differs only in comments and layout."""
    try:
        return ast.dump(parse(source))
    except (SyntaxError, RecursionError):
        return source


def defined(source: str) -> set[str]:
    tree = try_parse(source)
    return {node.name for node in tree.body if isinstance(node, _DEFINITIONS)} if tree else set()


def imported(source: str) -> set[str]:
    """Top-level modules, wherever they are imported."""
    found: set[str] = set()
    for node in ast.walk(try_parse(source) or ast.Pass()):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found.add(node.module)
    return {name.partition(".")[0] for name in found}


def without(source: str, nodes: Iterable[ast.stmt]) -> str:
    """The source less the lines of these top-level statements; comments elsewhere stay."""
    dropped = {number for node in nodes for number in _lines(node)}
    kept = (line for n, line in enumerate(split_lines(source), 1) if n not in dropped)
    return "".join(kept).strip("\n") + "\n"


def remove_example_calls(code: str, entry_point: str = "") -> str:
    """Drop what only tries the code out. Constants, tables and classes stay, wherever they are."""
    tree = try_parse(code)
    if not tree:
        return code
    own = {node.name for node in tree.body if isinstance(node, _DEFINITIONS)}
    kept: list[ast.stmt] = [n for n in tree.body if isinstance(n, DECLARATIONS)]
    rest = [node for node in tree.body if node not in kept]
    needed = {entry_point}.union(*map(_globals_read, kept))
    # A helper that is called only for what it does to a table, such as a sieve.
    tables = needed & set().union(*map(_stored, rest))
    fillers = {
        node.name
        for node in kept
        if isinstance(node, ast.FunctionDef)
        and node.name != entry_point
        and entry_point not in _names(node)
        and _globals_read(node) & tables
    }
    while more := [node for node in rest if node not in kept and _builds(node, needed, fillers)]:
        kept += more
        needed = needed.union(*map(_names, more))
    shows = own | {"print", "input", "__name__", "doctest", "unittest"}
    examples = []
    for node in rest:
        if node not in kept and (isinstance(node, ast.Assert) or _names(node) & shows):
            examples.append(node)
            shows |= _stored(node)
    # Statements can share a line.
    used = {number for node in tree.body if node not in examples for number in _lines(node)}
    examples = [node for node in examples if used.isdisjoint(_lines(node))]
    return without(code, examples) if examples else code


def _builds(node: ast.stmt, needed: set[str], fillers: set[str]) -> bool:
    """Whether it gives a value to, or fills in, something that the definitions use."""
    if isinstance(node, ast.Assert) or "__name__" in _names(node):
        return False
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = ast.unparse(node.value.func)
        if called in fillers:
            return True
    changed = _stored(node)
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
            changed |= _names(part.value)
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
            method = part.value.func
            changed |= _names(method.value) if isinstance(method, ast.Attribute) else set()
    return bool(changed & needed)


def _globals_read(node: ast.stmt) -> set[str]:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return _names(node)
    parts = list(ast.walk(node))
    local = _stored(node) | {part.arg for part in parts if isinstance(part, ast.arg)}
    declared = {name for part in parts if isinstance(part, ast.Global) for name in part.names}
    return (_names(node) - local) | declared | _names(node.args)


def split_tests(body: Sequence[ast.stmt], subject: str = "") -> list[str]:
    """A test for each statement that asserts or calls `subject`, with those that lead up to it."""
    before: list[str] = []
    tests = []
    for node in body:
        if isinstance(node, ast.Assert) and not _names(node.test):
            continue  # `assert True` would raise the pass rate of any code.
        asserts = any(isinstance(part, ast.Assert | ast.Raise) for part in ast.walk(node))
        calls = isinstance(node, ast.Expr) and subject in _names(node)
        if (asserts or calls) and not isinstance(node, _DEFINITIONS):
            tests.append("\n".join([*before, ast.unparse(node)]))
            before = []
        else:
            before.append(ast.unparse(node))
    return tests


def unittest_cases(tree: ast.Module) -> list[str]:
    """`Class.method`, in the order in which unittest runs them."""
    cases: dict[str, set[str]] = {}
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            bases = [ast.unparse(base) for base in node.bases]
            if any(base.endswith("TestCase") or base in cases for base in bases):
                own = {n.name for n in node.body if isinstance(n, _DEFINITIONS)}
                cases[node.name] = own.union(*(cases.get(base, ()) for base in bases))
    return [f"{c}.{m}" for c in cases for m in sorted(cases[c]) if m.startswith("test")]


def source_of_test(test: str, setup: str) -> str:
    """A unittest case is only a name, and its inputs stand in its body."""
    owner, _, method = test.partition(".")
    tree = try_parse(setup) if owner.isidentifier() and method.isidentifier() else None
    for node in reversed(tree.body if tree else []):  # Of two with one name, the last runs.
        if isinstance(node, ast.ClassDef) and node.name == owner:
            for each in reversed(node.body):
                if isinstance(each, _DEFINITIONS) and each.name == method:
                    return dedent(ast.get_source_segment(setup, each, padded=True) or test)
    return test


def first_call(test: str, names: Container[str]) -> ast.Call | None:
    calls = (node for node in ast.walk(parse(test)) if isinstance(node, ast.Call))
    return next((c for c in calls if isinstance(c.func, ast.Name) and c.func.id in names), None)


def signature(call: ast.Call) -> str:
    """PyCapsule's converter: `f([1], 2)` gives `f(arg_list: list[int], arg_int: int)`."""
    used: Counter[str] = Counter()
    parameters = []
    for keyword, node in [
        *(("", a) for a in call.args),
        *((k.arg, k.value) for k in call.keywords),
    ]:
        try:
            annotation = _type_of(ast.literal_eval(node))
        except (ValueError, TypeError):
            annotation = ""
        name = keyword or f"arg_{annotation.partition('[')[0].lower()}".rstrip("_")
        used[name] += 1
        name += f"_{used[name]}" if used[name] > 1 else ""
        parameters.append(f"{name}: {annotation}" if annotation else name)
    return f"{ast.unparse(call.func)}({', '.join(parameters)})"


def _type_of(value: object) -> str:
    if isinstance(value, list) and value:
        return f"list[{_type_of(value[0])}]"
    return "None" if value is None else type(value).__name__


def _lines(node: ast.stmt) -> range:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _stored(node: ast.AST) -> set[str]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


# The packages that a model's code may have installed

_SAME_NAME = """
    blake3 chardet cryptography django faker flask flask_login flask_mail flask_restful flask_wtf
    folium gensim geopandas geopy holidays keras Levenshtein librosa lxml matplotlib mechanize
    natsort networkx nltk numpy openpyxl pandas prettytable psutil pyfakefs pyquery pytesseract
    pytest python_http_client pytz regex requests requests_mock rsa scipy seaborn sendgrid shapely
    sortedcontainers soundfile statsmodels sympy tensorflow textblob texttable werkzeug wikipedia
    wordcloud wordninja wtforms xlrd xlwt xmltodict
"""
ALLOWED: dict[str, str] = {name: canonicalize_name(name) for name in _SAME_NAME.split()} | {
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "mpl_toolkits": "matplotlib",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
"""From the name that is imported to the one that is installed."""
_PANDAS_ENGINES = {"_excel(": "openpyxl", "ExcelWriter(": "openpyxl", "read_html(": "lxml"}
_BY_ANY_NAME: dict[str, str] = {
    canonicalize_name(name): package
    for module, package in ALLOWED.items()
    for name in (module, package)
}


def allowed(names: Iterable[str]) -> frozenset[str]:
    """The allowed packages among these names of modules or packages."""
    return frozenset(filter(None, (_BY_ANY_NAME.get(canonicalize_name(name)) for name in names)))


def used_by(code: str) -> frozenset[str]:
    """The allowed packages that it imports, and those that pandas would import for it."""
    found = allowed(imported(code))
    engines = {package for call, package in _PANDAS_ENGINES.items() if call in code}
    return found | engines if "pandas" in found else found


def requirements(code: str, declared: Iterable[str]) -> frozenset[str]:
    """A list counts only beside code that imports a package: small models list them at random."""
    needed = used_by(code)
    return needed and needed | allowed(declared)
