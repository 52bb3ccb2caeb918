"""The proof of a working tree: from the terminal, and for a real MCP client."""

import asyncio
import json

from mcp import Client, StdioServerParameters

from tests.support.repos import commit, git, write_files
from tests.support.runs import BUG, PROGRAM, RIGHT

MEAN, SPREAD = "tests/test_stats.py::test_mean", "tests/test_stats.py::test_spread"
OTHER = "tests/test_z.py::test_z"


def change(repo, path, old, new):
    (repo / path).write_text((repo / path).read_text().replace(old, new))


def verify(selfdebug, repo):
    before = git(repo, "status", "--porcelain"), git(repo, "count-objects")
    done = selfdebug("verify", *selfdebug.sandbox, "--json", cwd=repo)
    assert before == (git(repo, "status", "--porcelain"), git(repo, "count-objects"))
    return done.returncode, json.loads(done.stdout)


def test_staged_unstaged_new_and_deleted_files_are_proven_together(selfdebug, stats):
    commit(stats, {"old.py": "A = 1\n"})
    (stats / "old.py").unlink()
    passes_before = "from stats import spread\n\ndef test_one():\n    assert spread([1]) == 0\n"
    write_files(stats, {"tests/test_more.py": passes_before, "notes.md": "The mean.\n"})
    git(stats, "add", "notes.md")
    change(stats, "stats.py", BUG, RIGHT)

    code, record = verify(selfdebug, stats)

    assert (code, record["outcome"]) == (0, "fixed"), record["message"]
    assert record["proof"]["tests"] == [MEAN]
    commit(stats, {})
    assert record["proof"]["tree"] == git(stats, "rev-parse", "HEAD^{tree}")


def test_a_fix_may_bring_the_test_that_fails_without_it(selfdebug, stats):
    commit(stats, {"tests/test_stats.py": "def test_nothing():\n    assert 1\n"})
    test = "from stats import mean\n\ndef test_mean():\n    assert mean([2, 4]) == 3\n"
    write_files(stats, {"tests/test_mean.py": test})
    change(stats, "stats.py", BUG, RIGHT)

    code, record = verify(selfdebug, stats)

    assert (code, record["proof"]["tests"]) == (0, ["tests/test_mean.py::test_mean"])


def test_no_change_and_an_edited_test_are_not_fixed(selfdebug, stats):
    unchanged = verify(selfdebug, stats)
    change(stats, "tests/test_stats.py", "== 27", "== 20.25")
    edited = verify(selfdebug, stats)

    assert {(code, record["outcome"]) for code, record in (unchanged, edited)} == {(1, "not_fixed")}
    assert "run `selfdebug verify` in it" in selfdebug("verify", ".", cwd=stats).stderr
    assert "no file has changed" in unchanged[1]["message"]
    assert "refused" in edited[1]["details"] and "tests/test_stats.py" in edited[1]["message"]


def test_an_mcp_client_drives_a_repair_to_its_proof(selfdebug, stats, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    secret, steps = "Kp2-otter93y-of-the-user", []
    change(stats, "stats.py", BUG, f"{BUG}  # {secret}")
    commit(stats, {"tests/test_z.py": "def test_z():\n    raise KeyError\n"})
    server = StdioServerParameters(
        command=str(PROGRAM),
        args=["mcp", str(stats), *selfdebug.sandbox],
        env=selfdebug.environ(DEPLOY_TOKEN=secret, TMPDIR=str(scratch)),
    )

    async def progress(done, total, message):
        steps.append(message)

    async def repair():
        async with Client(server) as client:

            async def ask(tool, **arguments):
                result = await client.call_tool(tool, arguments, progress_callback=progress)
                assert secret not in result.content[0].text
                return result.content[0].text if result.is_error else result.structured_content

            causes = (await ask("failures"))["causes"]
            found = await ask("diagnose", test="test_mean")
            assert sorted(cause["tests"] for cause in causes) == [found["tests"], [OTHER]]
            assert found["suspects"][0]["name"] == "mean" and BUG in found["report"]
            assert (await ask("affected_tests", paths=["stats.py"]))["tests"] == [SPREAD]
            assert "not committed" in await ask("affected_tests", paths=["../elsewhere.py"])

            change(stats, found["suspects"][0]["path"], "+ 1", "+ 2")
            wrong = await ask("verify")
            assert wrong["outcome"] == "not_fixed" and "16.2" in wrong["details"]

            change(stats, "stats.py", f"(len(values) + 2)  # {secret}", "len(values)")
            assert await ask("affected_tests") == {"tests": [], "total": 0}
            right = await ask("verify")
            assert (await ask("failures"))["causes"] == right["remaining"]
            return right

    right = asyncio.run(repair())

    assert (right["outcome"], right["proof"]["tests"]) == ("fixed", [MEAN]) and steps
    assert [cause["tests"] for cause in right["remaining"]] == [[OTHER]]
    assert list(scratch.iterdir()) == []
    assert RIGHT in selfdebug("runs", right["id"], "--patch").stdout
