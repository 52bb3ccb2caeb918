"""Really flaky tests of four causes, each with its fix."""

from tests.support.model import edit

RACE = {
    "stock.py": """
        import threading


        class Stock:
            def __init__(self):
                self.counts = {}
                self.lock = threading.Lock()

            def add(self, item):
                self.counts[item] = self.counts.get(item, 0) + 1
        """,
    "test_it.py": """
        from threading import Thread

        from stock import Stock


        def test_it():
            stock = Stock()
            threads = [Thread(target=lambda: [stock.add("a") for _ in range(9)]) for _ in range(8)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            assert stock.counts == {"a": 72}
        """,
}
COUNT = "        self.counts[item] = self.counts.get(item, 0) + 1"
LOCK = edit("stock.py", COUNT, f"        with self.lock:\n    {COUNT}")

LEAK = {
    "config.py": 'SETTINGS = {"unit": "m"}\n',
    "test_it.py": """
        from config import SETTINGS


        def test_it():
            assert SETTINGS["unit"] == "m"


        def test_feet(monkeypatch):
            SETTINGS["unit"] = "ft"
            assert SETTINGS["unit"] == "ft"


        def test_other():
            assert SETTINGS
        """,
}
RESTORE = edit(
    "test_it.py", '    SETTINGS["unit"] = "ft"', '    monkeypatch.setitem(SETTINGS, "unit", "ft")'
)

SET_ORDER = {
    "tags.py": "def unique(tags):\n    return list(set(tags))\n",
    "test_it.py": """
        from tags import unique


        def test_it():
            assert unique(["red", "blue", "red"]) == ["red", "blue"]
        """,
}
KEEP_ORDER = edit("tags.py", "list(set(tags))", "list(dict.fromkeys(tags))")

CLOCK = {
    "plans.py": """
        from datetime import date


        def renewal():
            today = date.today()
            return today.replace(year=today.year + 1)
        """,
    "test_it.py": """
        from datetime import date

        from plans import renewal


        def test_it():
            assert renewal() > date.today()
        """,
}
LEAP_DAY = edit(
    "plans.py",
    "    return today.replace(year=today.year + 1)",
    "    last = calendar.monthrange(today.year + 1, today.month)[1]\n"
    "    return today.replace(year=today.year + 1, day=min(today.day, last))",
) + edit("plans.py", "from datetime import date", "import calendar\nfrom datetime import date")
TEST = "test_it.py::test_it"
