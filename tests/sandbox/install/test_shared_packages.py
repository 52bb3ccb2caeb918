"""A Python job's commits share other people's packages, and nothing that could be out of date."""

import json
import os
from dataclasses import replace

import pytest

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.errors import EnvironmentFault
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.sandbox.languages.python.third_party import third_party
from tests.support.indexes import index_server, release
from tests.support.repos import commit, make_repo, write_files

CI = ".github/workflows/ci.yml"
STEPS = [{"run": "pip install -r requirements.txt"}, {"run": "python -m unittest"}]
TEST = "test_shop.Shop.test_tax"
SHOP = {
    CI: json.dumps({"on": "push", "jobs": {"a": {"steps": STEPS}}}),
    "requirements.txt": "rates\n",
    "test_shop.py": """
        import unittest

        class Shop(unittest.TestCase):
            def test_tax(self):
                import rates
                self.assertEqual(rates.TAX, 25)
        """,
}


@pytest.mark.slow
def test_a_later_commit_installs_again_only_what_may_differ(settings, tmp_path):
    repo = make_repo(tmp_path / "shop", SHOP)
    with index_server(is_private=False) as index:
        release(index, "rates", "1.0", "TAX = 25")
        environ = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {index.url}/simple\n")
        environ = {name: value for name, value in environ.items() if "INDEX" not in name}
        environ["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")
        settings, job = replace(settings, environ=environ), CIJob(workflow=CI, name="a")

        def at(files):
            commit(repo, files)
            index.seen.clear()
            with Workspace(repo, Config(), settings, job=job) as workspace:
                red = [test.id for test in workspace.baseline().red]
            return red, any("/files/rates" in str(request) for request in index.seen)

        assert at({"shop.py": "first = 1\n"}) == ([], True)
        assert at({"shop.py": "second = 2\n"}) == ([], False)
        release(index, "rates", "2.0", "TAX = 0.25")
        assert at({"shop.py": "third = 3\n"}) == ([TEST], True)
        assert at({"shop.py": "fourth = 4\n"}) == ([TEST], False)
        with pytest.raises(EnvironmentFault, match="rates, which is not installed"):
            at({"requirements.txt": "# None.\n"})


def test_only_untouched_packages_from_an_index_are_shared(tmp_path):
    site, cache = "machine/python/default/lib/python3.11/site-packages", "machine/home/.cache/uv"
    shared = {
        f"{site}/rates.py": "TAX",
        f"{site}/__pycache__/rates.cpython-311.pyc": "",
        f"{site}/rates-1.dist-info/RECORD": "rates.py,,3\n../../../bin/rates,,\n"
        "rates-1.dist-info/RECORD,,\n",
        "machine/python/default/bin/rates": "",
        f"{cache}/wheels-v5/pypi/rates/1.http": "",
    }
    private = {
        f"{site}/patched.py": "longer",
        f"{site}/patched-1.dist-info/RECORD": "patched.py,,3\n",
        f"{site}/shop/cart.py": "",
        f"{site}/shop-1.dist-info/RECORD": "shop/cart.py,,0\n",
        f"{site}/local.pth": "",
        f"{site}/local-1.dist-info/RECORD": "local.pth,,0\n",
        f"{site}/local-1.dist-info/direct_url.json": "{}",
        f"{site}/generated.py": "",
        f"{cache}/sdists-v9/editable/1/revision.rev": "",
        "machine/home/.netrc": "",
    }
    write_files(tmp_path / "kept", shared | private)
    write_files(tmp_path / "tree", {"src/shop/cart.py": ""})

    is_shared = third_party(tmp_path / "kept", tmp_path / "tree")

    assert set(filter(is_shared, shared | private)) == set(shared)
