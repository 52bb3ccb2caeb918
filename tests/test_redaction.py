from base64 import b64encode
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.bot.redaction import find_secret, redact, secrets_in

BODY = "a1B2" * 9
OWN = "p@ss/w0rd+9 Zq"
KEY_MARK = "-----{} RSA PRIVATE KEY-----"
KEY = "\n".join([KEY_MARK.format("BEGIN"), BODY * 2, BODY, "Zm9v==", KEY_MARK.format("END")])


@pytest.mark.parametrize(
    ("secret", "kind"),
    [
        (f"ghp_{BODY}", "GitHub token"),
        (f"ghs_{BODY}", "GitHub token"),
        (f"ghs_1234_eyJhbGci.eyJ-{BODY}.x_y-{BODY}", "GitHub token"),
        (f"github_pat_11_{BODY}", "GitHub token"),
        (f"glpat-{BODY}", "GitLab token"),
        (f"sk-proj-{BODY}", "model API key"),
        (f"hf_{BODY}", "model API key"),
        ("AKIA" + "Q7" * 8, "AWS access key"),
        (f"xoxb-12-{BODY}", "Slack token"),
        (f"eyJ{BODY}.eyJ{BODY}.{BODY}", "signed web token"),
        (KEY.replace("\n", "\\n"), "private key"),
    ],
)
def test_known_shapes_are_masked_whole(secret, kind):
    assert redact(f"key='{secret}'.") == "key='***'."
    assert find_secret(f"Use {secret}.") == kind


def test_a_masked_key_keeps_the_line_numbers():
    assert redact(f"a\n{KEY}\nb") == "a\n***\n\n\n\n\nb"


def test_a_key_that_is_cut_off_is_masked():
    assert BODY not in redact(KEY.rpartition("\n")[0])


def test_credentials_in_urls_and_headers_are_masked():
    assert redact("https://bob:hunter22@git.corp.io/x") == "https://bob:***@git.corp.io/x"
    assert redact(f"Authorization: Bearer {BODY}") == "Authorization: Bearer ***"


@pytest.mark.parametrize("spelling", [OWN, quote(OWN, safe=""), b64encode(OWN.encode()).decode()])
def test_given_values_are_masked_in_any_spelling(spelling):
    assert redact(f"<{spelling}>", iter([OWN])) == "<***>"


@pytest.mark.parametrize("user", ["a:", "ab:", "abc:"])
def test_a_given_value_is_found_inside_longer_base64(user):
    assert find_secret(b64encode(f"{user}{OWN}!".encode()).decode(), [OWN])


@pytest.mark.parametrize(
    "code",
    [
        "http://user:pass@example.com",
        "postgres://app:password@db:5432/app",
        "f'https://{user}:{token}@{host}'",
        "task-runner-with-a-very-long-name-2 sk-learn-is-a-long-lower-case-slug",
        "AKIAIOSFODNN7EXAMPLE",
        f"if line == '{KEY_MARK.format('BEGIN')}': start()",
        "Authorization: Basic dXNlcjpwYXNz",
        "import ollama  # test",
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert redact(code, ["", "x", "test", "ollama"]) == code
    assert find_secret(code) == ""


@pytest.mark.parametrize(
    "piece", ["sk-", "ghs_", "ghs_a-", ".eyJ", "://a:", "\\nsk-a", KEY_MARK.format("BEGIN")]
)
def test_long_runs_of_near_misses_are_read_through(piece):
    assert BODY not in redact(f"{piece * 50_000} ghp_{BODY}")


@given(st.text(), st.text("abcXYZ019-_", min_size=12), st.text())
def test_no_given_value_survives(before, secret, after):
    secret += "7"
    assert secret not in redact(before + secret + after + secret, [secret])


def test_secrets_are_picked_from_the_environment():
    environ = {
        "GITHUB_TOKEN": "t0ken-value-1\n",
        "DB_PASSWORD": "Tr0ub4dor&3",
        "DATABASE_URL": "postgres://app:s3cr3t%2Fpw@db/app",
        "OPENAI_API_KEY": "not-needed",
        "OTHER_API_KEY": "anything",
        "SHORT_TOKEN": "a1",
        "SSH_AUTH_SOCK": "/run/agent.1",
        "GIT_CONFIG_KEY_0": "core.hooksPath",
        "TOKENIZERS_PARALLELISM": "false-ish-1",
        "PWD": "/home/me/Project1",
    }
    assert secrets_in(environ) == ("t0ken-value-1", "Tr0ub4dor&3", "s3cr3t/pw")
