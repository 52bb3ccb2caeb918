import os

import pytest

from selfdebug.sandbox.contract import Recipe, SandboxError, Step
from selfdebug.sandbox.job.recipe import pythons_named
from selfdebug.sandbox.languages.host import Host
from selfdebug.sandbox.languages.registry import guess_recipe, language_for_path
from selfdebug.sandbox.languages.rust import RUST
from tests.support.languages import needs
from tests.support.repos import write_files
from tests.support.sandboxes import prepared

CARGO = {"Cargo.toml": '[package]\nname = "a"\n'}
PYTEST = {"pyproject.toml": "", "tests/test_a.py": "import pytest\ndef test_a(): pass\n"}
JEST = {"package.json": '\ufeff{"scripts": {"test": "jest"}, "devDependencies": {"jest": "29"}}'}
BY_JUNIT = {"test": "jest", "junit": "junit.xml"}


@pytest.mark.parametrize(
    ("files", "given", "expected"),
    [
        (CARGO, {}, ("Rust", "cargo test", ("cargo fetch",))),
        (CARGO, {"test": "make t", "setup": ("a",)}, ("Rust", "make t", ("a", "cargo fetch"))),
        (CARGO | {"scripts/test_x.py": "def test_x(): pass"}, {}, ("Rust",)),
        (CARGO | PYTEST, {}, ("Python",)),
        (CARGO | PYTEST, {"test": "make test"}, ("Python",)),
        (CARGO | PYTEST, {"test": "cargo test -p python"}, ("Rust",)),
        (CARGO | {"pyproject.toml": "[tool.maturin]"}, {}, ("Rust", "cargo test")),
        ({"go.mod": "module a"}, {}, ("Go", "go test ./...", ("go mod download",))),
        ({"go.mod": "", "vendor/modules.txt": ""}, {}, ("Go", "go test ./...", ())),
        (JEST | {"go.mod": ""}, {}, ("Go",)),
        (JEST | {"test_a.py": "def test_a(): pass"}, {}, ("Python",)),
        (JEST | {"package-lock.json": ""}, BY_JUNIT, ("Node", "jest", ("npm ci",))),
        (JEST, {"test": "./run-tests"}, ("Python",)),
        (JEST, {"checks": ("npx eslint",)}, ("Node", "", ("npm install",))),
        ({"package.json": "[", "a.test.js": "require('node:test')"}, {}, ("Node", "node --test")),
    ],
)
def test_the_language_and_its_commands_are_guessed(tmp_path, files, given, expected):
    recipe = guess_recipe(write_files(tmp_path, files), Recipe(**given)).recipe
    assert (recipe.language, recipe.test, recipe.setup)[: len(expected)] == expected


def test_another_runner_is_asked_for_its_report(tmp_path):
    with pytest.raises(SandboxError, match="set `test` and `junit`"):
        guess_recipe(write_files(tmp_path, JEST), Recipe())


def test_a_missing_toolchain_is_named(tmp_path):
    missing = pytest.raises(SandboxError, match="needs `cargo`, which is not on PATH")
    with missing, prepared("none", tmp_path, CARGO, test="", host_env={"PATH": str(tmp_path)}):
        pass


@needs("cargo")
def test_a_repo_cannot_have_the_host_run_its_own_compiler(tmp_path):
    pin = f'[toolchain]\npath = "{tmp_path}"\nchannel = "{tmp_path}"\n'
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    write_files(tmp_path, {"rust-toolchain.toml": pin, "bin/rustc": script})
    (tmp_path / "bin/rustc").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    host = Host(env, tmp_path / "home", lambda path: path.is_relative_to(tmp_path), print)

    assert RUST.find_tools(host, tmp_path, Recipe()).parts
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("path", "command", "added"),
    [
        ("a.go", "go test -race -v -exec=real ./...", " -race"),
        ("a.rs", "cargo test --all-features --release adds", " --all-features --release"),
    ],
)
def test_the_cache_is_filled_with_the_flags_that_the_tests_are_built_with(path, command, added):
    language = language_for_path(path)

    assert language.warm_up_for(command.split()) == language.warm_up + added


def test_a_python_that_a_step_reads_from_a_file_is_provided(tmp_path):
    write_files(tmp_path, {".python-version-default": "3.12.4\n"})
    step = Step(name="", script="uvx --python $(cat .python-version-default) nox")

    assert pythons_named(tmp_path, Recipe(steps=(step,))) == {"3.12"}
