import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.bot.ci.logs.commands import find_test_commands
from selfdebug.sandbox.checks import split_checks
from selfdebug.sandbox.shell import pipelines, simple_commands


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("a | b | c\ncd d\ne > f", ["a | b | c", "cd d", "e > f"]),
        ("a && # why\n b; c &\nd # note", ["a", "b", "c &", "d"]),
        ("[ -f x ] && a\nb || c && d", ["[ -f x ]", "a", "b || c", "d"]),
        ("if a; then\n b\nfi\nc", ["if a; then\n b\nfi", "c"]),
        ("a=$(b; c $(d)) && e '&&' ${{ f && g }}", ["a=$(b; c $(d))", "e '&&' ${{ f && g }}"]),
        ("a <<'E-F' && b\nit's\nE-F\nc", ["a <<'E-F' && b\nit's\nE-F", "c"]),
        ("a <<E <<-F\nF\nE\nb\n\tF\nc", ["a <<E <<-F\nF\nE\nb\n\tF", "c"]),
        ("a $((1 << 2)) <<< b\nc", ["a $((1 << 2)) <<< b", "c"]),
        ("a 'b\nc", ["a 'b\nc"]),
    ],
)
def test_statements(script, expected):
    assert [part.text for part in pipelines(script)] == expected


def test_commands_are_found_in_blocks_without_their_redirections():
    script = 'if ! a 2>&1 >"b c"; then\n (d $(e $(f)).g | h) &> i\nfi'

    assert list(simple_commands(script)) == [["a"], ["d", "$(e $(f)).g"], ["h"], ["fi"]]


def test_the_body_of_a_here_document_holds_no_commands():
    script = "cat > run.sh <<EOF\npytest old\nruff check .\nEOF\npytest new"

    assert find_test_commands(script, {}) == ["pytest new"]
    assert split_checks(script) == ([], script)


@given(st.lists(st.sampled_from([*"a \n'\"\\#;&|()<>$={", "<<a", "if ", "fi", "${{"])).map("".join))
def test_no_text_gives_an_empty_statement_or_command(script):
    assert all(part.text for part in pipelines(script))
    assert all(simple_commands(script))
