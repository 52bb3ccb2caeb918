import json

from selfdebug.bot.credentials import secret_values
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.records.store import to_json
from selfdebug.bot.repair.apply import apply_patch
from selfdebug.bot.tree import SourceTree
from tests.support.model import call, edit
from tests.support.repos import make_repo, write_files

LONG = "Lm4-heron58z" + "-and-a-long-middle" * 3 + "-Vb6-ibis27w"
VALUES = ["Wq7-zebra41x", "swordfish", "Kp2-otter93y", "Rt5-finch66v", "heron58z", "ibis27w"]
DB = """from tokens import API_TOKEN

DB_PASSWORD = "Wq7-zebra41x"
def login(port=5431, password="swordfish"):
    return port, password, DB_PASSWORD, API_TOKEN
"""
TEST = """import db

def test_login():
    got = db.login()
    print(got, open("app.yml").read().split()[-1])
    assert got[0] == 5432, got
"""


def test_a_word_that_the_code_uses_as_a_name_is_not_masked_everywhere():
    source = 'PASSWORD = "development"\nSECRET = "swordfish"\ndef development(): ...\n'
    assert secret_values(SourceTree.of({"a.py": source}), ()) == ("swordfish",)


def test_in_a_module_of_secrets_the_name_does_not_matter():
    source = 'STRIPE = "Wq7-zebra41x"\nKIND = "identifier"\n'
    assert secret_values(SourceTree.of({"app/tokens.py": source}), ()) == ("Wq7-zebra41x",)
    assert secret_values(SourceTree.of({"app/prices.py": source}), ()) == ()


def test_no_secret_reaches_a_prompt_or_the_record(tmp_path, model, repair):
    files = {"db.py": DB, "test_db.py": TEST, "app.yml": "smtp_password: Rt5-finch66v\n"}
    repo = make_repo(tmp_path / "app", files)
    untracked = {"secrets.json": '{"db": "Kp2-otter93y"}', "prod.env": "A=Kp2-otter93y\n"}
    write_files(repo, untracked | {"tokens.py": f'API_TOKEN = "{LONG}"\n'})
    seen = 'def login(port=5431, password="***"):'
    model.will_reply(
        call("shell", command="cat prod.env tokens.py; grep -r password .")
        + call("shell", command="python -c 'import db; print(*db.login())'"),
        edit("db.py", seen, seen.replace("5431", "5430")),
        edit("db.py", seen, seen.replace("5431", "5432")),
    )
    said = []

    record = repair(repo, observer=Observer(say=said.append))

    assert record.outcome is Outcome.FIXED
    assert "5431 *** *** ***" in model.prompts[1]
    stored = json.loads(to_json(record)) | {"patch": ""}
    everything = json.dumps([stored, model.prompts, said])
    assert [value for value in VALUES if value in everything] == []
    assert any(line.endswith(": prod.env, secrets.json") for line in said)
    apply_patch(repo, record.patch)
    assert (repo / "db.py").read_text() == DB.replace("5431", "5432")
