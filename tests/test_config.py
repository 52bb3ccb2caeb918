from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.bot.config import Config, parse_config
from selfdebug.bot.errors import ConfigError
from selfdebug.sandbox.contract import Service

CLEAN = "python: 3.10\nrounds: 2\nsetup: pip install .\nenv:\n  DEBUG: on\n  EMPTY: ''\n"


def test_values_are_read_as_typed():
    config = parse_config(CLEAN.encode())

    assert (config.python, config.rounds, config.setup) == ("3.10", 2, ("pip install .",))
    assert config.env == {"DEBUG": "on", "EMPTY": ""}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("# café\n" + CLEAN).encode("latin-1"),
        CLEAN.replace("  ", "\xa0\xa0").encode(),
        CLEAN.replace("\n", " \t\n").encode(),
        f"---\n{CLEAN}budget:\n  # tokens: 5\n".encode(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(saved):
    assert parse_config(saved) == parse_config(CLEAN.encode())


def test_services_reach_the_recipe():
    text = "services:\n db:\n  image: postgres:16\n  env: {PGPORT: 22}\n  health: pg_isready\n"
    text += "  ports: [5432, 23:22/tcp]\n cache: {image: redis, ports: 6379}"

    assert parse_config(text.encode()).overridden(rounds=2).recipe.services == (
        Service(
            name="db",
            image="postgres:16",
            env={"PGPORT": "22"},
            ports={5432: 5432, 23: 22},
            health="pg_isready",
        ),
        Service(name="cache", image="redis", ports={6379: 6379}),
    )


@pytest.mark.parametrize("text", ["", "# nothing yet\n"])
def test_an_empty_file_means_the_defaults(text):
    assert parse_config(text.encode()) == Config()


@pytest.mark.parametrize(
    "form",
    [
        "[{0}, {1}]",
        "{0}, {1}",
        "{0},{1},",
        "{0}; {1}",
        "'{0}, {1}'",
        '\'["{0}", "{1}"]\'',
        "|\n    {0}\n\n    {1}\n",
        "|\n    # why\n    - {0}  # old\n    - '{1}'\n",
        ">\n    {0}\n    {1}\n",
        ">- # née\n    {0},\n    {1}\n",
        "\n    {0}\n    {1}\n",
    ],
)
@pytest.mark.parametrize(
    ("key", "entries"),
    [
        ("protect", ("migrations", "docs/*")),
        ("allow_packages", ("types-*", "attrs")),
        ("branches", ("release/*", "next")),
        ("workflows", ("Unit tests", "Lint")),
        ("pull_request.labels", ("needs review", "bot")),
        ("pull_request.reviewers", ("ada", "acme/core")),
    ],
)
def test_a_list_reads_the_same_however_it_is_typed(key, entries, form):
    config = parse_config(f"# é\n{key}: {form.format(*entries)}".encode())

    assert attrgetter(key)(config) == attrgetter(key)(config.overridden(rounds=2)) == entries


@pytest.mark.parametrize(
    ("typed", "globs"),
    [
        ("migrations/* docs/*", ("migrations/*", "docs/*")),
        ("\n- a/*, b/*\n- docs/My File.md", ("a/*", "b/*", "docs/My File.md")),
        ("docs/*.{md, rst}, x", ("docs/*.md", "docs/*.rst", "x")),
        (r".\docs\\api\*", ("./docs/api/*",)),
        ("./", ("*",)),
    ],
)
def test_protect_patterns_as_people_type_them(typed, globs):
    assert parse_config(f"protect: {typed}".encode()).protect == globs


@pytest.mark.parametrize(
    ("typed", "commands"),
    [
        ("pip install .[a,b]", ("pip install .[a,b]",)),
        ("python -c 'import a, b'", ("python -c 'import a, b'",)),
        ("|\n  cd a\n  make all\n", ("cd a\nmake all\n",)),
        (">-\n  pip install\n  mypy ruff", ("pip install mypy ruff",)),
        (">-\n  pip install a &&\n  pip install b", ("pip install a && pip install b",)),
        ("|\n  - make a\n  - make b\n", ("make a", "make b")),
    ],
)
def test_a_command_stays_whole(typed, commands):
    assert parse_config(f"setup: {typed}".encode()).setup == commands


def test_dotted_keys_and_merge_keys_read_as_the_nested_form():
    short = """
budget.tokens: 1000
budget: {minutes: 5}
env: &shared {A: x, a.b: y}
services.db.image: postgres
services.db.ports: 1, 2
services.db.env: {<<: *shared, A: z}
projects: [{directory: api, uses: "lib, shared", env.B: w}]
"""
    nested = """
budget: {tokens: 1000, minutes: 5}
env: {A: x, a.b: y}
services: {db: {image: postgres, ports: [1, 2], env: {A: z, a.b: y}}}
projects: [{directory: api, uses: [lib, shared], env: {B: w}}]
"""

    assert parse_config(short.encode()) == parse_config(nested.encode())


LONG_ALIASES = f"test: &a {'x' * 300_000}\nchecks: [{'*a, ' * 4}]"
LAUGHS = "l0: &l0 [x]\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("roudns: 3", "did you mean 'rounds'"),
        ("context-tokens: 900", "did you mean 'context_tokens'"),
        ("labels: [bot]", "did you mean 'pull_request.labels'"),
        ("budget:\n  token: 5", "did you mean 'budget.tokens'"),
        ("base_url: http://example.com", "unknown key 'base_url'"),
        ("service: {}", "did you mean 'services'"),
        ("services: {db: {imag: a}}", "did you mean 'services.db.image'"),
        ("services: {db: {image: a, options: x}}", "did you mean 'services.db.health'"),
        ("services: {db: {image: a, volumes: x}}", "a service takes image, env, ports, health"),
        ("services: {db: {ports: 1}}", "services.db.image: is missing"),
        ("services: [db]", "services: should hold indented"),
        ("services: {db: {image: a, ports: 70000}}", "services.db.ports: should be TCP ports"),
        ("services: {db: {image: '${{ x }}'}}", "db needs an image's name"),
        ('services: {"a\\nb": {image: a}}', "should be up to 63 letters"),
        ('services: {"a\\nb": {}}', "is missing"),
        ("services: {localhost: {image: a}}", "'localhost' is taken"),
        ("services: {a: &s {image: a, ports: 1}, b: *s}", "a and b both want localhost:1"),
        ("services:" + "".join(f"\n s{n}: {{image: a}}" for n in range(11)), "the 10 allowed"),
        ("budget.token: 5", "did you mean 'budget.tokens'"),
        ("budget.tokens: 5\nbudget: {tokens: 6}", "'tokens' is set twice"),
        ("protect: migrations docs", "one path or several"),
        ("protect: *.lock", "in quotes"),
        ("protect: *lock", "in quotes"),
        ("protect: ../docs", "from the repo's root"),
        ("protect: ^docs/.*", "must be a glob"),
        ("protect: [docs, '!docs/a.md']", "must be a glob"),
        ("protect: a" + "{b,c}" * 30, "more than 5,000 patterns"),
        ("checks: ruff check ., mypy .", "several commands"),
        ("checks: >\n ruff check .\n mypy src", "several commands"),
        ("setup: >\n pip install a\n pip install b", "several commands"),
        ("test: a\n---\nrounds: 2", "second document"),
        ("a: &a [*a]", "no earlier anchor"),
        pytest.param(LONG_ALIASES, "1 MiB", id="long aliases"),
        ("```yaml\ntest: a\n```", "remove the Markdown fence"),
        ("rounds: 0", "rounds: Input should be greater"),
        ("test: a\ntest: b", "line 2: the key 'test' appears twice"),
        ("env:\n\tA: b", "indent with spaces"),
        ("test: [", "correct the YAML"),
        ("- pytest", "key: value"),
        ("directory: ../up", "inside the repo"),
        ("request: {model: dearer}", "request: may not set 'model'"),
        ("request: {api_base: elsewhere}", "request: may not set 'api_base'"),
        ("request: {max_completion_tokens: 9}", "may not set 'max_completion_tokens'"),
        ("pull_request: {title: '{title.__class__}'}", "may only use"),
        ("test: \x00", "plain UTF-8"),
        pytest.param("a: " + "[" * 40, "nested more than 32", id="deep"),
        pytest.param("a: " + "[" * 5000, "nest", id="deeper"),
        pytest.param(LAUGHS, "fewer aliases", id="aliases"),
        pytest.param("#" * 600_000, "larger than", id="large"),
    ],
)
def test_a_broken_file_gets_one_line_with_the_cause(text, words):
    with pytest.raises(ConfigError) as caught:
        parse_config(text.encode())

    assert words in str(caught.value) and "\n" not in str(caught.value)
    assert ".github/selfdebug.yml" in str(caught.value)


PIECES = [
    "test",
    "env",
    "budget",
    ": ",
    "\n",
    "  ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "&a ",
    "*a",
    "'",
    "1",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_a_config_or_a_config_error(text):
    try:
        assert isinstance(parse_config(text.encode()), Config)
    except ConfigError as error:
        assert "\n" not in str(error)
