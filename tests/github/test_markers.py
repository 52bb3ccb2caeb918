from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.bot.github import markdown, markers
from selfdebug.bot.github.markers import Conditions, Kind, Marker, Spend, Unopened
from tests.support.records import make_record
from tests.support.repos import git

STORED = (
    '<!-- selfdebug:v1 {"base":"b","closed":true,"commit":"c","fingerprint":"f","kind":"pull",'
    '"source":7,"spend":[{"day":"2030-01-02","dollars":0.5,"run":"r","tokens":12}],'
    '"tests":["t[-\\u002d\\u003e]"],"tree":"e","unfinished":true} -->'
)
MARKER = Marker(
    kind=Kind.PULL,
    fingerprint="f",
    commit="c",
    base="b",
    tree="e",
    tests=("t[-->]",),
    source=7,
    spend=(Spend(run="r", day="2030-01-02", tokens=12, dollars=0.5),),
    closed=True,
    unfinished=True,
)


def test_the_stored_formats_are_pinned():
    assert markers.render(MARKER) == STORED
    assert markers.read(f"A person's edit\r\n{STORED}\r\n\r\nText") == MARKER
    assert markers.branch_name("0123456789ab", "main") == "selfdebug/main-0123456789ab"
    assert markers.branch_name("0123456789ab", "a/B") == "selfdebug/a-b_f42815-0123456789ab"


def test_a_stored_marker_with_every_field_opens_whole():
    stored = (
        '<!-- selfdebug:v1 {"answered":["a"],"base":"b","closed":true,"commit":"c",'
        '"conditions":{"directory":"d","event":"push","job":"j","partial":true,"python":"3.12",'
        '"test":"pytest","variables":["TZ=UTC"],"workflow":"ci.yml"},"digest":"g",'
        '"fingerprint":"f","holds_fix":true,"kind":"pull","outcome":"fixed","settled":true,'
        '"source":7,"spend":[{"day":"2030-01-02","dollars":0.5,"idle":true,"run":"r","tokens":12}],'
        '"tests":["t[-\\u002d\\u003e]"],"tree":"e","unfinished":true,'
        '"unopened":{"branch":"h","draft":true,"fingerprint":"u","into":"main","title":"T"},'
        '"working":"w"} -->'
    )

    assert markers.read(stored) == replace(
        MARKER,
        conditions=Conditions(
            test="pytest",
            python="3.12",
            variables=("TZ=UTC",),
            directory="d",
            workflow="ci.yml",
            job="j",
            event="push",
            partial=True,
        ),
        spend=(replace(MARKER.spend[0], idle=True),),
        outcome="fixed",
        settled=True,
        holds_fix=True,
        unopened=Unopened(fingerprint="u", branch="h", into="main", title="T", draft=True),
        digest="g",
        working="w",
        answered=("a",),
    )


def test_a_newer_marker_is_read_as_far_as_it_is_understood():
    newer = (
        STORED.replace("v1", "v2").replace('"run"', '"new":[1],"run"').replace("{", '{"x":1,', 1)
    )
    assert markers.read(newer) == MARKER


@pytest.mark.parametrize(
    "body",
    [
        None,
        f"> {STORED}",
        "<!-- selfdebug:v1 {oops} -->",
        '<!-- selfdebug:v1 {"kind":"pull","spend":3} -->',
        '<!-- selfdebug:v1 {"a":' + "[" * 50_000 + "} -->",
    ],
    ids=["none", "quoted", "broken", "mistyped", "nested"],
)
def test_anything_else_is_no_marker(body):
    assert markers.read(body) is None


@given(st.lists(st.text(max_size=20), max_size=4).map(tuple))
def test_any_test_id_survives_and_a_later_marker_does_not_count(tests):
    marker = Marker(kind=Kind.STATUS, tests=tests)
    assert markers.read(markers.stamp(marker, STORED)) == marker


def test_spend_adds_up_once_a_run():
    later = replace(MARKER, spend=(Spend(run="s", day="2030-01-03", tokens=5),))
    stale = replace(MARKER, spend=(Spend(run="r", day="2030-01-02", tokens=1),))
    total = stale.after(later.after(MARKER).after(MARKER))
    assert total.spend == (*MARKER.spend, *later.spend)


def test_a_body_fits_with_its_marker_and_the_newest_spend():
    spend = tuple(Spend(run=f"run-{n}", day="2030-01-02") for n in range(400))
    marker = replace(MARKER, tests=("測" * 50,) * 5000, spend=spend)
    body = markers.stamp(marker, "😀 line\n" * 20_000)
    assert markdown.length(body) <= markdown.MAX_BODY
    assert markers.read(body).spend[-100:] == spend[-100:]


def test_branch_names_are_valid_and_distinct_for_any_text(tmp_path):
    texts = ["🎉", "修复", "", "a..b", "a b", "a/b", "a-b", "A-b", "x.lock", "-x", "@{", "y" * 300]
    names = {markers.branch_name(text, text) for text in texts}
    assert len({name.lower() for name in names}) == len(texts)
    for name in names:
        assert git(tmp_path, "check-ref-format", "--branch", name) == name


def test_conditions_survive_in_a_marker():
    conditions = Conditions.of(make_record(), {"TZ": "UTC", "FLAGS": "--a=b -->"})

    assert conditions == Conditions(
        test="pytest", python="3.11", variables=("FLAGS=--a=b -->", "TZ=UTC")
    )
    assert (
        markers.read(markers.render(replace(MARKER, conditions=conditions))).conditions
        == conditions
    )


@pytest.mark.parametrize(
    "variable",
    [
        {"API_TOKEN": "x9Lq27vbZ1"},
        {"A": "ghp_" + "a1" * 18},
        {"A": "the-operators"},
        {"A": "<" * 600},
    ],
)
def test_conditions_leave_out_what_is_secret_or_long_and_say_so(variable):
    conditions = Conditions.of(make_record(), variable | {"TZ": "UTC"}, ("the-operators",))

    assert (conditions.variables, conditions.partial) == (("TZ=UTC",), True)
