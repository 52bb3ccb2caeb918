import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.bot.evidence.outline import outline
from selfdebug.bot.evidence.suspects import rank_suspects
from selfdebug.bot.records.task import Issue, Task
from tests.evidence.samples import TESTS, case_of, failure, ran

SHOP = """\
RATES = {"food": 7}
COLOURS = ["red"]


class Cart:
    limit = 3

    def add(self, item):
        self.items.append(item)

    @property
    def total(self):
        net = sum(self.items[: self.limit])
        return net * RATES["food"]


def ship_parcel(address):
    return address.postcode
"""
FILES = {"shop.py": SHOP, TESTS: "def test_it():\n    assert check()\n"}


def ranked(*groups, files=FILES, **fields):
    return [suspect.name for suspect in rank_suspects(case_of(files, *groups, **fields))]


def test_code_that_only_failing_tests_run_comes_first_then_the_data_that_it_reads():
    order = ranked([failure()], coverage=ran(test_it=[9, 13, 14], a=[9], b=[9], c=[9]))

    assert order[0] == "Cart.total"
    assert set(order[1:3]) == {"RATES", "Cart.limit"}
    assert "COLOURS" not in order


def test_without_coverage_the_innermost_frame_comes_first_and_tests_never():
    frames = [(TESTS, 2, "test_it"), ("shop.py", 9, "add"), ("shop.py", 18, "ship_parcel")]

    order = ranked([failure(kind="AttributeError", frames=frames)])

    assert order[:2] == ["ship_parcel", "Cart.add"]
    assert "test_it" not in order


def test_with_no_failure_the_words_of_the_issue_decide():
    task = Task(issue=Issue(title='Shipping "parcels" AND (NOT) * fails', text="No postcodes."))

    assert ranked(task=task)[0] == "ship_parcel"


def test_a_data_file_that_the_error_names_is_a_suspect():
    files = FILES | {"data/rates.json": "{}", "data/other.json": "{}"}

    order = ranked([failure(message="cannot read /repo/data/rates.json.")], files=files)

    assert "rates.json" in order
    assert "other.json" not in order


def test_each_group_has_its_suspect_and_the_first_leads():
    order = ranked([failure("a")], [failure("b")], coverage=ran(a=[18], b=[9]))

    assert order[:2] == ["ship_parcel", "Cart.add"]


@pytest.mark.parametrize(
    "tail", ["def broken(:\n    pass\n", "def first[T, ???](x: T):\n    pass\n"]
)
def test_a_file_that_does_not_parse_keeps_its_outline(tail):
    assert outline(SHOP + tail)[:-1] == outline(SHOP)
    assert (
        ranked([failure()], files={"shop.py": SHOP + tail}, coverage=ran(test_it=[13]))[0]
        == "Cart.total"
    )


def test_frames_and_coverage_that_point_nowhere_are_ignored():
    failed = failure(frames=[("gone.py", 3, "f"), ("shop.py", 999, "f"), ("shop.py", 0, "f")])

    assert ranked([failed], coverage=ran(test_it=[9, 5000])) == ["Cart.add"]


@given(
    st.lists(st.sampled_from(["def f():", "class A:", "@x", " ", "\n", '"""', "(", "x = 1", "\0"]))
)
def test_any_text_has_an_outline_within_its_lines(pieces):
    text = "".join(pieces)

    for unit in outline(text):
        assert 1 <= unit.first_line <= unit.last_line <= text.count("\n") + 1


def test_the_line_that_set_an_attribute_shares_the_suspicion_of_its_reader():
    source = "class A:\n" + "".join(
        f"    def {name}(self):\n        {line}\n"
        for name, line in [("a", "self.age = 1"), ("b", "self.size = 2"), ("c", "return self.size")]
    )
    coverage = ran(test_it=[3, 5, 7], x=[3, 5], y=[3, 5], z=[3, 5])

    assert ranked([failure()], files={"shop.py": source}, coverage=coverage) == [
        "A.c",
        "A.b",
        "A.a",
    ]


PARCELS = '''\
class Parcel:
    def wrap(self):
        return 1

    def __repr__(self):
        return self.label()

    def label(self):
        return "parcel"

    def size(self):
        return self._size

    def weight(self):
        return self._size


def print_result(parcel):
    """Prints the result with its prefix."""
'''


@pytest.mark.parametrize("name", ["wrap()", "`wrap`", "my_parcel.wrap"])
def test_a_function_that_the_issue_names_as_code_outranks_matching_words(name):
    task = Task(issue=Issue.from_text(f"The result of {name} prints without its prefix."))

    assert ranked(files={"shop.py": PARCELS}, task=task)[:2] == ["Parcel.wrap", "print_result"]


@pytest.mark.parametrize(
    ("check", "first"),
    [("check()", {"Parcel.wrap"}), ("repr(p)", {"Parcel.__repr__", "Parcel.label"})],
)
def test_code_that_prints_the_failure_leads_only_if_the_test_asks_for_it(check, first):
    files = {"shop.py": PARCELS, TESTS: f"def test_it():\n    assert {check}\n"}
    coverage = ran(test_it=[3, 6, 9], a=[3], b=[3], c=[3])

    assert set(ranked([failure()], files=files, coverage=coverage)[: len(first)]) == first


def test_an_accessor_comes_last_unless_it_returns_another_attribute():
    order = ranked([failure()], files={"shop.py": PARCELS}, coverage=ran(test_it=[3, 12, 15]))

    assert order == ["Parcel.wrap", "Parcel.weight", "Parcel.size"]
