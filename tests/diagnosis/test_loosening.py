"""A check that lets more through is known by its shape, whatever its names are."""

import re

import pytest

from selfdebug.bot.diagnosis.loosening import Loosens, loosens
from selfdebug.sandbox.languages.rules import FileEdit

# «old|new» marks the change, in the body of a function.
CHANGES = {
    Loosens.PLAINLY: [
        "return u['a'] «and|or» u['b'] == d['c']",
        "return u.a« and u.b|»",
        "return «all|any»(x.a for x in u)",
        "ok = u.a «and|or» u.b\nreturn ok",
        "if not u.a «or|and» not u.b:\n    raise E",
        "if u «>=|>» d:\n    raise E",
        "if u > «5|6»:\n    raise E",
        "if u «>=|>» d:\n    abort(403)",
        "for x in u:\n    if x «<=|<» 0:\n        raise E",
        "assert u «>|>=» 0",
        "«assert u\n|»return d",
        "«g(u)\n|»return d\ndef g(u):\n    if u:\n        raise E",
        "if g(u):\n    raise E\ndef g(u):\n    return u.a «or|and» u.b",
    ],
    Loosens.LIKELY: [
        "return u.a == d.b«| or u.c»",
        "return u.a «==|!=» d.b",
        "if «not |»u.a:\n    raise E",
        "if u «<|<=» d:\n    return 1\nraise E",
        "if u «>=|>» d:\n    return False\nreturn True",
        "if u «>=|>» d:\n    return 'no', 429\nreturn 'yes', 200",
        "if u.a «and|or» u.b:\n    d.save()",
        "«|if u is None:\n    return None\n»if not u:\n    raise E",
        "try:\n    d(u)\nexcept «A|(A, B)»:\n    pass",
    ],
    Loosens.MAYBE: [
        "most = «5|6»\nif u > most:\n    raise E",
        "return u.a == «'x'|'y'»",
        "if not u.a «or|and» not u.b:\n    return 'no'\nreturn 'yes'",
        "if u «>=|>» d.a:\n    return 'no'\nd.a -= u",
        "if u «>=|>» d.a:\n    return None\nreturn d",
        "if u «>=|>» 3:\n    return 'no'\nreturn 'yes'",
        "if u «<|<=» 3:\n    d.save()",
        "«other.g(u)\n|»return d",
    ],
    Loosens.NO: [
        "if u «>|>=» 5000:\n    return 0\nreturn 495",
        "return u «>|>=» 18",
        "return u.a «or|and» u.b",
        "if u «>|>=» d:\n    raise E",
        "if u < 0:\n    raise E\nreturn u «-|+» d",
        "«|if not u:\n    raise E\n»return d",
        "«|return »sorted(u)",
        "try:\n    return «A|type(d)»(u)\nexcept B:\n    raise E",
        "try:\n    d(u)\nexcept «A|(A, B)»:\n    raise E",
    ],
}


def versions(source):
    return FileEdit("m.py", *(re.sub(r"«([^|]*)\|([^»]*)»", s, source) for s in (r"\1", r"\2")))


@pytest.mark.parametrize(
    ("body", "verdict"), [(body, verdict) for verdict in CHANGES for body in CHANGES[verdict]]
)
def test_a_change_is_judged_by_what_gets_through(body, verdict):
    assert loosens(versions(f"def f(u, d):\n{body}".replace("\n", "\n    "))) is verdict


def test_a_constant_that_a_check_reads_loosens_it():
    source = "MOST = «3|4»\ndef f(n):\n    if n > MOST:\n        raise E"

    assert loosens(versions(source)) is Loosens.PLAINLY


def test_a_function_with_too_many_paths_is_not_cleared():
    branches = "".join(f"    if u[{n}] and d[{n}]:\n        return 1\n" for n in range(40))

    assert loosens(versions(f"def f(u, d):\n{branches}    return d «-|+» 1")) is Loosens.MAYBE
