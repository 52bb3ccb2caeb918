import gzip

import pytest

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.solve.jsonl import Logbook, read_rows

TEXT = '{"a": "é"}\n\n{"a": 2}\n'


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        gzip.compress(TEXT.encode()),
        '[{"a": "é"},\n\n{"a": 2}]'.encode(),
    ],
)
def test_rows_come_with_their_lines_however_the_file_was_saved(tmp_path, data):
    (tmp_path / "f").write_bytes(data)

    assert list(read_rows(tmp_path / "f")) == [(1, {"a": "é"}), (3, {"a": 2})]


@pytest.mark.parametrize("line", ['{"a": ', "7", '{"a": ' + "[" * 100_000], ids=range(3))
def test_a_malformed_line_is_named(tmp_path, line):
    (tmp_path / "f").write_text(f"{TEXT}{line}\n{TEXT}")

    with pytest.raises(SelfdebugError, match="line 4: not"):
        list(read_rows(tmp_path / "f"))


def test_a_logbook_survives_a_torn_line_and_refuses_other_work(tmp_path):
    path = tmp_path / "log.jsonl"
    with Logbook(path, {"model": "a"}) as book:
        book.add({"n": 1})
        with pytest.raises(SelfdebugError, match="another run"), Logbook(path, {"model": "a"}):
            pass
    path.write_text(path.read_text() + '{"n": ')
    with Logbook(path, {"model": "a"}) as book:
        book.add({"n": 2})
    with Logbook(path, {"model": "a"}) as book:
        assert book.rows == [(2, {"n": 1}), (3, {"n": 2})]
    with pytest.raises(SelfdebugError, match="model 'a', not 'b'"), Logbook(path, {"model": "b"}):
        pass
