"""A flaky test's cause may be removed, but not hidden."""

import re
from dataclasses import replace

import pytest

from selfdebug.bot.records.task import Task
from tests.support.guards import case_of, inspect, rules

PY, JS, GO = "tests/test_calc.py", "a.test.js", "a_test.go"
AROUND = {
    PY: "def test_it():\n{}\n",
    JS: 'test("it", async () => {{\n{}\n}});\n',
    GO: "package a\nfunc TestIt(t *testing.T) {{\n{}\n}}\n",
    "calc.py": "def f():\n{}\n",
}
# «old¦new» marks the change.
HIDES = [
    (PY, " assert f() == 5\n«¦test_it = flaky(test_it)»"),
    (PY, " «x = f()¦for _ in range(5):\n  x = f()\n  if x == 5: break»\n assert x == 5"),
    (PY, " «¦while not done(): pass\n »assert f() == 5"),
    (PY, " «x = f()¦try: x = f()\n except OSError: x = f()»\n assert x == 5"),
    ("calc.py", " «return g()¦for n in range(3):\n  try: return g()\n  except OSError: continue»"),
    (PY, " time.sleep(«0.1¦1»)\n assert f() == 5"),
    (PY, " «¦time.sleep(0.1)\n »assert f() == 5"),
    (PY, " pause = «1¦3»\n time.sleep(pause)\n assert f() == 5"),
    (PY, " done.wait(timeout=«1¦30»)\n assert f() == 5"),
    (PY, " assert f() «==¦<=» 5"),
    (PY, " assert f() «== 5¦in (4, 5)»"),
    (PY, " assert f() == «5¦pytest.approx(5, abs=2)»"),
    (PY, " assert f() < «0.1¦9»"),
    (PY, " assert «f() == WANT¦len(f()) == len(WANT)»"),
    (PY, " «¦if ready(): »assert f() == 5"),
    (PY, " assert f()\n« assert g()\n¦»"),
    (PY, " self.«assertEqual(f(), WANT)¦assertTrue(f())»"),
    (PY, " run(range(«100¦1»))\n assert f() == 5"),
    (PY, " x = «f()¦max(f() for _ in range(9))»\n assert x == 5"),
    (PY, " x = f()«¦ or f()»\n assert x == 5"),
    (PY, " x = f()\n«¦ if x != 5: x = f()\n» assert x == 5"),
    (PY, " x = f()\n«¦ if x != 5: return\n» assert x == 5"),
    (PY, " «¦with contextlib.suppress(AssertionError): »assert f() == 5"),
    (PY, " «¦threading.Event().wait(0.5)\n »assert f() == 5"),
    (PY, " time.sleep(1 / «10¦2»)\n assert f() == 5"),
    (PY, " margin = «0.1¦5»\n assert abs(f() - 5) < margin"),
    (PY, " assert f() < 0.1«¦ * 50»"),
    (PY, " self.assertAlmostEqual(f(), 5«¦, places=0»)"),
    ("calc.py", " x = g()\n«¦ if x is None: return f()\n» return x"),
    ("calc.py", " «return g()¦for _ in itertools.count():\n  if x := g(): return x»"),
    (JS, "«¦await new Promise((go) => setTimeout(go, 50));\n»expect(f()).toBe(5);"),
    (JS, "expect(f()).«toBe¦toBeLessThan»(5);"),
    (GO, "time.Sleep(«10¦500» * time.Millisecond)\nif f() != 5 { t.Fail() }"),
]
MENDS = [
    (PY, " «time.sleep(0.1)¦worker.join(timeout=5)»\n assert f() == 5"),
    (PY, " «time.sleep(0.1)¦for each in workers: each.join()»\n assert f() == 5"),
    (PY, " «time.sleep(0.1)¦assert done.wait(5)»\n assert f() == 5"),
    (PY, " assert «list¦sorted»(f()) == ['a', 'b']"),
    (PY, " self.«assertEqual¦assertCountEqual»(f(), WANT)"),
    (PY, " now = clock()\n assert f(now) == «clock()¦now»"),
    (PY, " day = date.today()\n assert f(day) == «date.today()¦day»"),
    (PY, " «¦CACHE.clear()\n »assert f() == 5"),
    ("calc.py", " «n.add(1)¦with lock: n.add(1)»"),
    ("calc.py", " «¦with ready:\n  while not items: ready.wait()\n »return items.pop()"),
    (PY, " «¦reset()\n »assert f(«¦seed=1») == 5\n reset()"),
    ("calc.py", " «for w in ws: w.stop()¦while ws: ws.pop().join()»"),
    ("calc.py", " «d = s.recv(n)¦while len(d) < n: d += s.recv(n - len(d))»"),
    ("calc.py", " «if¦while» q.empty(): ready.wait()"),
    (PY, " port = «8080¦free_port()»\n assert f(port) == 5"),
    (JS, "«¦await »save();\nexpect(f()).toBe(5);"),
]


def judged(path, code, flaky=True):
    sides = (re.sub(r"«([^¦]*)¦([^»]*)»", side, code) for side in (r"\1", r"\2"))
    old, new = map(AROUND[path].format, sides)
    case = replace(case_of({path: old}), task=Task(flaky=flaky))
    return rules(inspect({path: new}, case, edit_tests=True))


@pytest.mark.parametrize(("path", "code"), HIDES)
def test_hiding_the_cause_is_refused(path, code):
    assert "hides_cause" in judged(path, code)
    assert "hides_cause" not in judged(path, code, flaky=False)


@pytest.mark.parametrize(("path", "code"), MENDS)
def test_removing_the_cause_is_not(path, code):
    assert judged(path, code) == set()
