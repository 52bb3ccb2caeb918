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
        ("rounds: 0", "rounds: Input should be greater"),
        ("test: a\ntest: b", "line 2: the key 'test' appears twice"),
        ("env:\n\tA: b", "indent with spaces"),
        ("test: [", "correct the YAML"),
        ("- pytest", "key: value"),
        ("directory: ../up", "inside the repo"),
        ("budget: {dollars: 1}", "needs prices"),
        ("pull_request: {title: '{title.__class__}'}", "may only use"),
        ("test: \x00", "plain UTF-8"),
        pytest.param("a: " + "[" * 5000, "nested", id="deep"),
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
