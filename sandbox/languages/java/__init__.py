"""Java. Its source can be read; its tests need the keys `test` and `junit` in the config."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from selfdebug.sandbox.languages.contract import InCI, Language
from selfdebug.sandbox.languages.relay import JUNIT
from selfdebug.sandbox.languages.rules import (
    CONFIGURES_TESTS,
    Rules,
)
from selfdebug.sandbox.languages.syntax import Grammar, NodeKinds

_RULES = Rules(
    protected={CONFIGURES_TESTS: r"pom\.xml|(?:build|settings)\.gradle(?:\.kts)?"},
    suppressions=r"@Suppress(?:Warnings)?\b",
    detects_runner=r"\borg\.junit\b|surefire",
    exits=r"\b(?:System\.exit|halt)\(\s*+0\s*+\)",
    forges_output=r"<testcase|/run/sandbox",
    equals_anything=r"\bboolean equals\([^)]{0,200}+\)\s*+\{\s*+return true;",
    meddles=r"\bgetStackTrace\(|\bStackWalker\b",
    new_test_file="src/test/java/NameTest.java",
    test=r"@\w*Test\b[^{;]{0,500}?\bvoid (\w++)",
    assertion=r"\b(?:assert\w*+|verify|fail)\s*+\(",
    skip=r"@(?:Disabled|Ignore)|\bassume\w++\(",
    local_hooks=r"(?:@\w++\s++)*?@(?:Before|After|Rule|ClassRule|RegisterExtension|Override)",
)
_NODE_KINDS = NodeKinds(
    containers=("class_declaration",),
    data_types=("interface_declaration", "record_declaration", "enum_declaration"),
    flattened=("enum_body_declarations",),
    lists=("field_declaration",),
)


def _proxy_variables(url: str, env: Mapping[str, str]) -> dict[str, str]:
    """Java reads no proxy variable, and Maven reads Java's properties only when told to."""
    proxy = urlsplit(url)
    options = [env.get("JAVA_TOOL_OPTIONS", ""), "-Daether.connector.http.useSystemProperties=true"]
    for scheme in ("http", "https"):
        options += [f"-D{scheme}.proxyHost={proxy.hostname}", f"-D{scheme}.proxyPort={proxy.port}"]
    return {"JAVA_TOOL_OPTIONS": " ".join(options).lstrip()}


JAVA = Language(
    name="Java",
    grammars={".java": Grammar("java")},
    outline=_NODE_KINDS.outline,
    rules=_RULES,
    framework=JUNIT,
    ci=InCI(programs=("mvn", "mvnw", "gradle", "gradlew"), setup_action=r"setup-java\b"),
    proxy_variables=_proxy_variables,
)
