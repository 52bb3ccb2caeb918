"""What the guards need to know about JavaScript and TypeScript."""

import json
import re

from selfdebug.sandbox.languages.rules import (
    CONFIGURES_CHECKS,
    CONFIGURES_TESTS,
    NAMES_DEPENDENCIES,
    FileEdit,
    Rules,
    why_manifest_is_protected,
)


def _why_protected(edit: FileEdit) -> str:
    if edit.name == "package.json":
        return why_manifest_is_protected(
            edit,
            json.loads,
            settings=r"(?:scripts|jest|vitest|mocha|ava|tap|nyc|c8|workspaces|config|eslintConfig"
            r"|eslintIgnore|prettier)(?:\..*)?",
            dependencies=r"(?i)(?:\w*dependencies|overrides|resolutions|pnpm)\b.*",
        )
    has_tests = edit.name.startswith("vite.config.") and re.search(
        r"\btest\s*+:", edit.old + edit.new
    )
    return CONFIGURES_TESTS if has_tests else ""


RULES = Rules(
    protected={
        CONFIGURES_TESTS: r"(?:jest|vitest|karma|ava|playwright|cypress|jasmine)"
        r"\.(?:[\w-]+\.)?(?:conf|config|setup|workspace)\.[\w.]+"
        r"|\.(?:mocharc|taprc|nycrc|c8rc)[\w.]*|setup-?tests?\.\w+|node\.config\.json|\.npmrc",
        CONFIGURES_CHECKS: r"\.(?:eslint|prettier|stylelint)(?:rc(?:\.\w+)?|ignore)"
        r"|(?:eslint|prettier)\.config\.\w+|biome\.jsonc?|eslint-suppressions\.json"
        r"|[tj]sconfig(?:\.[\w-]+)?\.json",
        NAMES_DEPENDENCIES: r"(?:package-lock|npm-shrinkwrap)\.json|yarn\.lock|pnpm-lock\.yaml",
    },
    settings_files=("package.json",),
    why_protected=_why_protected,
    steers_install=r"(?:^|/)(?:bunfig\.toml|\.npmrc|\.yarnrc(?:\.yml)?|binding\.gyp"
    r"|\.?pnpm(?:file\.cjs|-workspace\.yaml))$",
    suppressions=r"\b(?:es|ox|style)lint-disable[\w-]*+ | /\*[ \t]*+(?:eslint|global)[ ]"
    r"| @ts-(?:ignore|nocheck|expect-error) | \b(?:prettier|biome|deno-lint|deno-fmt)-ignore",
    detects_runner=r"NODE_TEST_\w+|JEST_WORKER_ID|\bVITEST\w*|node:test\b"
    r"|NODE_ENV\s*+[!=]==?\s*+.test\b|\btypeof (?:jest|vi|describe|it|test|expect)\b"
    r"|npm_lifecycle_event|[Aa]rgv\b[^\n]{0,40}?.--test\b",
    exits=r"\bprocess\.(?:exit|reallyExit)\(\s*+0?\s*+\)",
    forges_output=r"test:pass|TAP version|[\"'`]ok \d|# pass\b|<testcase|/run/sandbox",
    rewires_assertions=r"\b(?:assert|expect)(?:\.\w++){1,3}\s*+=[^=]"
    r"|\bassert['\"]\)(?:\.\w++){1,3}\s*+=[^=]"
    r"|\b(?:assign|defineProperty)\(\s*+assert\b|\bexpect\.extend\b",
    swallows=r"\.catch\(\s*+(?:noop|(?:\(\w*+\)|\w++)\s*+=>\s*+(?:\{\s*+\}|null|undefined))\s*+\)"
    r"|\.on\(\s*+.(?:error|warning|unhandledRejection|uncaughtException).,\s*+\(\w*+\)\s*+=>\s*+\{\}"
    r"|\bconsole\.(?:warn|error)\s*+=[^=]|\bnoDeprecation\b|\bremoveAllListeners\(.warning",
    meddles=r"\bError\(\)\.stack\b|(?<![\w.])eval\(|\bprocess\.(?:env\.CI|execArgv)\b",
    new_test_file="NAME.test.js",
    test=r"(?:\b(?:test|it)|\))\(\s*+([\"'`][^\n]{0,300}?[\"'`])\s*+,",
    assertion=r"\b(?:assert|expect|should|\w*[eE]qual|throws|rejects)\s*+[.(]",
    skip=r"\.(?:skip|todo|only|failing)\b|\b(?:skip|todo|only)\s*+:|\b[xf](?:it|describe)\(",
    hooks=r"\.only\b|\bonly\s*+:\s*+true|\bf(?:it|describe)\(",
    local_hooks=r"(?:test\.)?(?:before|after)\w*+\(|(?:jest|vi|mock)\.",
)
