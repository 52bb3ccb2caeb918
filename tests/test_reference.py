import json
import re
import runpy

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft7Validator

from selfdebug.bot.config import known_keys, parse_config
from selfdebug.bot.errors import ConfigError
from tests.support.shared import PROJECT

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")])
VALUES = [
    *("", "~", "''", "word", "auto", "comment", "true", "no", "'Yes'", "'OFF'", "3.12", "'3.10'"),
    *("3.12.1", "0", "1", "-1", "2.5", "15", "64", "100", "101", "500", "'0'", "'6'", "'499'"),
    *("'101'", "'300_000'", "'0.5'", "'0.0'", "'-2'", "1k", ".inf", "[]", "[a, 1, true]", "[[a]]"),
    *(
        "[~]",
        "{}",
        "{A: 1, B: on, C: x}",
        "{A: [1]}",
        "{A: ~}",
        "a/b",
        "../a",
        "a/..",
        "/a",
        "a..b",
    ),
    *("'fix: {title} {{x}}'", "'{nope}'", "'{title'", "'{title!r}'"),
    *("65535", "65536", "5433:5432", "80/tcp", "53/udp", "[80, '81:80']", "'1:0'", "[0]"),
]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((PROJECT / "selfdebug.schema.json").read_text())
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def accepted(text):
    try:
        return bool(parse_config(text.encode()))
    except ConfigError:
        return False


def as_an_editor_reads(text):
    """In YAML 1.2 `no` is text, and JSON, which the schema judges, has no infinity."""
    return yaml.safe_load(re.sub(r" (no|\.inf)$", r" '\1'", text))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_schema_and_the_tables_are_up_to_date():
    generated = runpy.run_path(str(PROJECT / "scripts/reference.py"))["generated"]()

    for path, text in generated.items():
        assert path.read_text("utf-8") == text, f"{path.name} is stale; run scripts/reference.py"


@pytest.mark.parametrize(
    "line",
    [
        "### `fix [PATH]`",
        "- `--issue TEXT|FILE|URL`: ",
        r"| `--sandbox [auto\|docker\|bubblewrap\|none]` | ",
        "### `learn eval DATA MODEL...`",
        "`bench mbpp-et`",
        "Default: `8000`.",
        "| `mode` | `all` | ",
    ],
)
def test_the_reference_shows_commands_flags_and_defaults(line):
    assert line in (PROJECT / "docs/reference.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")

    assert broken == []


def test_the_page_names_every_key_and_its_example_is_valid(validator):
    page = (PROJECT / "docs/configuration.md").read_text("utf-8")
    example = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]

    assert [key for key in known_keys() if not re.search(rf"\| `{key}[`.]", page)] == []
    assert accepted(example) and validator.is_valid(yaml.safe_load(example))


@pytest.mark.parametrize("key", known_keys())
def test_the_schema_takes_exactly_the_values_that_selfdebug_takes(validator, key):
    section, _, name = key.rpartition(".")
    start = ""
    if section.startswith("services."):
        start += "services:\n db:\n  " + ("" if name == "image" else "image: a\n  ")
    elif section:
        start += f"{section}:\n  "
    if section.endswith("prices"):
        start += "".join(f"{other}: 1\n  " for other in ("input", "output") if other != name)
    # An editor sees -1 only as a number, which an image's name may look like.
    texts = [f"{start}{name}: {value}" for value in VALUES if (name, value) != ("image", "-1")]

    verdicts = {text: validator.is_valid(as_an_editor_reads(text)) for text in texts}

    taken = {text: accepted(text) for text in texts}
    if name in ("protect", "unprotect", "ports"):  # Only selfdebug looks into each entry of a text.
        taken |= {t: verdicts[t] for t in texts if re.search(r"\.\.|'.*\{|''$", t)}
    assert verdicts == taken
    assert set(verdicts.values()) == {True, False}


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("", True),
        ("budget:\ndaily:\n  dollars:", True),
        ("daily: {dollars: 2}\nprices: {input: 0, output: 1}", True),
        ("daily: {dollars: 2}", True),
        ("prices: {input: 1}", False),
        ("roudns: 3", False),
        ("budget:\n  token:", False),
        ("- test", False),
        ("services: {my_db-2: {image: 'postgres:16', ports: [5432]}}", True),
        ("services: {db: {ports: [5432]}}", False),
        ("services: {'my db': {image: a}}", False),
        ("services: {db: postgres}", False),
    ],
)
def test_they_agree_on_whole_files(validator, text, valid):
    assert (validator.is_valid(yaml.safe_load(text)), accepted(text)) == (valid, valid)


@given(st.sampled_from(["rounds", "context_tokens", "fresh_start_after"]), st.integers(-5, 1200))
def test_they_agree_on_the_range_of_a_quoted_number(validator, key, number):
    assert validator.is_valid({key: f"{number:_}"}) == accepted(f"{key}: '{number:_}'")
