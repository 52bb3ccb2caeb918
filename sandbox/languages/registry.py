"""The supported languages, and which of them a file, a recipe or a project belongs to."""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from selfdebug.sandbox.contract import Recipe, SandboxError
from selfdebug.sandbox.files import walk
from selfdebug.sandbox.languages import go, java, node, python, rust
from selfdebug.sandbox.languages.contract import Framework, Guess, Language, Manifest
from selfdebug.sandbox.languages.relay import JUNIT
from selfdebug.sandbox.languages.syntax import Grammar, Shape, Unit

LANGUAGES = (python.PYTHON, rust.RUST, go.GO, node.NODE, java.JAVA)
"""In order of preference, for a project that has several."""
DEFAULT = LANGUAGES[0]
"""Assumed where nothing shows another."""

_PACKAGE_OPTION = re.compile(r"\s(?:--features|--package|-[pF])[ =]\S+")


def any_of(pattern: Callable[[Language], str]) -> str:
    """A regular expression for what any language's pattern matches. Empty ones match nothing."""
    return "(?:{})".format("|".join(filter(None, map(pattern, LANGUAGES))) or "(?!)")


def language_named(name: str) -> Language:
    return {language.name: language for language in LANGUAGES}[name]


def language_for_path(path: str) -> Language | None:
    """Of a source file, by its suffix."""
    suffix = _suffix(path)
    return next((language for language in LANGUAGES if suffix in language.grammars), None)


def grammar_for_path(path: str) -> Grammar | None:
    language = language_for_path(path)
    return language.grammars[_suffix(path)] if language else None


def outline_of(path: str, text: str) -> tuple[Unit, ...]:
    """The file's functions and statements. A file in an unknown language is one statement."""
    if language := language_for_path(path):
        return language.outline(language.grammars[_suffix(path)], text)
    whole = Unit(Shape.STATEMENT, 1, text.count("\n") + 1, (posixpath.basename(path),))
    return (whole,) if text else ()


def _suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def language_of(recipe: Recipe) -> Language:
    return language_named(recipe.language or DEFAULT.name)


def framework_of(recipe: Recipe) -> Framework:
    """What runs the recipe's tests. Ask it for capabilities, and not the language for its name."""
    return JUNIT if recipe.junit else language_of(recipe).framework


def language_for_manifest(path: str) -> Language | None:
    return next((language for language in LANGUAGES if language.manifest_reader(path)), None)


def is_manifest(path: str, exists: Callable[[str], bool]) -> bool:
    return bool(language_for_manifest(path)) and not python.is_package_module(path, exists)


def is_lock(path: str) -> bool:
    name = posixpath.basename(path).lower()
    return any(each.lock_files and re.fullmatch(each.lock_files, name) for each in LANGUAGES)


def read_manifest(path: str, text: str) -> Manifest | None:
    """None if it is no manifest, or does not parse."""
    read = next(filter(None, (language.manifest_reader(path) for language in LANGUAGES)), None)
    try:
        return read(text) if read else None
    except (ValueError, RecursionError):
        return None


def guess_recipe(folder: Path, given: Recipe) -> Guess:
    """Works out a project's language, and how to install and test it, without running any of it."""

    def guess(language: Language, recipe: Recipe = given) -> Guess:
        return language.guess(folder, replace(recipe, language=language.name))

    def is_present(language: Language) -> bool:
        return any((folder / given.directory / name).is_file() for name in language.project_files)

    others = [language for language in LANGUAGES if language is not DEFAULT]
    named = [language for language in others if language.commands.search(given.test)]
    present = list(filter(is_present, others))
    if DEFAULT.commands.search(_PACKAGE_OPTION.sub("", given.test)) or not (named or present):
        return guess(DEFAULT)
    # Many projects have a package.json only for their tools.
    tested = [each for each in present if guess(each, replace(given, test="")).recipe.test]
    if not named and (is_present(DEFAULT) or not tested):
        with suppress(SandboxError):
            found = guess(DEFAULT)
            has_command = found.recipe.test and not (given.test and (tested or given.junit))
            if found.test_files or has_command:
                return found
    language = (named or tested or present)[0]
    found = guess(language)
    if not found.recipe.test and not found.recipe.checks:
        raise SandboxError(
            f"no tests for `{language.framework.name}` found in "
            f"{given.directory or 'the repo'}; for another runner, set `test` and `junit` in "
            ".github/selfdebug.yml"
        )
    return replace(found, dependency_files=_install_files(folder, language))


_PYTHON_TESTS = re.compile(r"\b(?:py\.?test|unittest|tox|nox|hatch|manage\.py)\b")


def guess_for_job(folder: Path, given: Recipe) -> Guess:
    """A job's language, and what that language's files say. The job itself stays as it is."""
    scripts = "\n".join([given.test, *(step.script for step in given.steps)])

    def rank(language: Language) -> tuple[bool, ...]:
        is_default = language is DEFAULT
        tests = _PYTHON_TESTS.pattern if is_default else rf"\b(?:{language.ci.test or '(?!)'})\b"
        return (
            bool(re.search(tests, scripts)),
            bool(given.python) if is_default else language.name in given.toolchains,
            any((folder / given.directory / name).is_file() for name in language.project_files),
        )

    language = max(LANGUAGES, key=rank)
    recipe = replace(given, language=language.name)
    with suppress(SandboxError):
        return language.guess(folder, replace(recipe, test="true", setup=None))
    return Guess(recipe=recipe)


def _install_files(folder: Path, language: Language) -> tuple[str, ...]:
    installed = tuple(each.installed_in for each in LANGUAGES if each.installed_in)
    return tuple(
        path
        for path, _ in walk(folder, lambda path: path.endswith(installed))
        if any(fnmatchcase(posixpath.basename(path), glob) for glob in language.install_files)
    )
