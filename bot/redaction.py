"""Finds secrets in text and hides them.

Prompts pass through here and the model must quote code exactly, so text that only resembles a
credential, such as `http://user:pass@example.com`, stays as it is.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote, unquote_plus

# Values that code and configuration assign to secret-like names.
#
# A false find hides code from the model, so the name and the value must both fit: any literal will
# do for `DB_PASSWORD`, but `token` and `key` have other meanings and need one that looks generated.
# Every repeat is bounded or possessive, which keeps the search linear.

MIN_LENGTH = 5
_LONG = 100
_MOST_ENTRIES = 200

_WORD = re.compile(r"[A-Z]++(?![a-z])|[A-Z]?[a-z]++")
_CANDIDATE = re.compile(r"(?:p(?:ass|wd?)|secret|token|key|credential|auth|salt)[\w-]{0,40}+")
"""For text in lower case, which is searched four times as fast as a pattern ignores case."""
_LONGER_IN_LOWER_CASE = "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}"
_NAME_START = re.compile(r"[\w-]*+")
_SURE_NAME = re.compile(
    r"(?:pass ?(?:word|wd|phrase|code)|secret|(?:(?<=\w )|db)(?:pass|pwd?)|^pwd"
    r"|(?:api|app|access|auth|client|crypt(?:ion)?|hmac|jwt|licen[cs]e|master|private|secret"
    r"|service|signing|account) ?key"
    r"|(?:api|access|admin|auth|bearer|bot|deploy|github|gitlab|jwt|npm|pypi|refresh|secret"
    r"|service|session|slack|vault|webhook) ?token"
    r")(?: (?:base|value|default|prod(?:uction)?|live|staging|dev|test|old|new"
    r"|replica|primary|backup|ro|rw|read ?only|admin))?$"
)
_LIKELY_NAME = re.compile(
    r"passw|secret|(?:token(?! ?iz)|credentials?)\b|\b(?:pass|pwd?|auth|authorization|salt)$"
)
_LOGIN_NAME = re.compile(r"(?i)(?:auth|credentials?)$")
_NAME_ABOUT_A_SECRET = re.compile(
    r"\b(?:file|filename|path|dir|url|uri|endpoint|name|id|type|kind|method|field|header|prefix"
    r"|suffix|pattern|re|regexp?|format|chars|alphabet|algorithm|class|env|var|label|message|msg"
    r"|error|prompt|version|arn|ref)s?$|\b(?:public|pub|cache|sort|primary|foreign|page)\b"
)

_QUOTE = r"""\\?["'`]"""
_TYPE = r"(?:[\w&.|<>?* ]|'static|\[[^\]\n]{0,60}+\]){1,60}+"
_GETTER = r"(?i:get|env|var|config|setting|default|fetch|property|header|option)\w{0,12}+\("
_DEFAULT = r"\s{0,40}+(?:,\s{0,40}+(?:\w{1,12}[ ]?=[ ]?)?|\)?[ ]?(?:or|\|\||\?\?)\s{1,40}+)"
_OPERATOR = re.compile(
    rf"""(?:{_QUOTE}\]?|\[\d{{0,4}}\])?[ \t]{{0,40}}+
    (?: (?: :{_TYPE} | (?:string|\[\]byte)[ ] )?=(?![=>~]) | [:?]= | => | [=!]==? | :(?!:)
      | \)?[ ]?(?:or[ ]|\|\||\?\?) | \)\.unwrap_or(?:_else)?\((?:\|_?\|)?
      | (?<=[ ])(?=') )[ \t]{{0,40}}+""",
    re.VERBOSE,
)
_LITERAL = re.compile(
    rf"""(?: \(\s{{0,80}}+ | & | \[\]byte\( | (?:new[ ])?(?:Some|Secret\w{{0,8}}|[sS]tr(?:ing)?)
            (?:::\w{{3,4}})?\( | Field\((?:default=)? ){{0,3}}+
    (?: [\w.]{{0,30}}?{_GETTER}\s{{0,40}}+["'][\w.-]{{1,80}}+["']{_DEFAULT} )?
    (?:[bBrRuU]{{1,2}}\#?)?
    (?: \\"(?P<escaped>[^"\\\n]{{1,4096}}+)\\"
      | (?P<quote>"{{3}}|'{{3}}|["'`])(?P<text>(?:(?!(?P=quote))[^\\\n]|\\.){{1,4096}}+)(?P=quote)
    )""",
    re.VERBOSE,
)
_USER = r"""\s{0,80}+(?:"[^"\n]{0,200}+"|'[^'\n]{0,200}+'|[\w.]{1,80}+)"""
_PAIR = re.compile(rf"(?:[\w.]{{0,40}}+\(|\[){_USER},\s{{0,80}}+")
_ENTRY = re.compile(rf"[{{,]{_USER}:[ ]?")
_ARGUMENT = re.compile(rf"{_QUOTE}{_DEFAULT}")
_CALL = re.compile(rf"{_GETTER}\s*+[\"']\Z")
_ANYWHERE = re.compile(r">([^\s<>]{1,512}+)</|:[-=]([^\s}]{1,512}+)\}")
_LOOSE = re.compile(r"[^\s\"'`&;,<>\\]{1,512}+")
# In a file of data: Kubernetes' name and value, a YAML block, or a plain value up to a comment.
_DATA = re.compile(
    r"""["']?(?:,?\s{1,80}+["']?value["']?: ++|[ \t]{0,40}+(?::[ ][|>][-+]?\n|[:?]?=|:(?=\s))"""
    r"""[ \t]{0,80}+)(?:["']([^"'\n]{1,512}+)["']|((?:[^\s"']|[ ](?=[^\s#;\\])){1,512}+))"""
)
_WORD_IN_QUOTES = re.compile(r"""["'`]([^\s"'`]{8,4096}+)(?=["'`])""")
_STRUCTURE = re.compile(r"^[\[{*&!]|[\[{(,]$|^[\w.]++\(.*\)$")
_SPACED = re.compile(r"""[ ]["']?([^\s"'=-][^\s"']{0,512}+)""")

# A value that stands for another: a variable, a template's field, or a mark for what is left out.
_REFERENCE = re.compile(
    r"\$?\{\{[^{}]{0,200}+\}\}|\$\{[^{}]{0,200}+\}|\$\([^()]{0,200}+\)|\{[\w.\[\]!:]*+\}"
    r"|\$(?:[A-Z_][A-Z0-9_]*+|[a-z_]++\d?)\b|%\(\w++\)s|%[sdrv]\b|%[A-Z_]++%|<[\w |/-]++>"
    r"|\*{3,}+|\.\.\."
)
_SEPARATORS = " -_.:/"
# Between the quotes is something else: the code between two strings, a path, a URL, an option,
# an anchored pattern or a type.
_NOT_A_VALUE = re.compile(
    r"[,)\]}]*+(?:\s.*)?|\+[\s\w.()\[\]]++\+|\.\w++\([\w, ]*+\)?|(?:[~.]{0,2}|\$\w++|\$\{\w++\})"
    r"(?:/[a-z_.][a-z0-9_.-]*+){2,}+/?|[\w+.-]++://\S*+|--[a-z][a-z-]*+=?|[A-Z][a-z]++\[.*\]"
    r"|\^(?=.*(?:\\[dws]|\w-\w.*\]|\.[*+{])).*\$|\$?\{\{.*|\$[{(][\w .:-]*+"
)
_CODE = re.compile(r"[()\[\]{}]|^[*&!@$-]|^[A-Za-z_]\w*+(?:(?:\.|::|->)[A-Za-z_]\w*+)++")
_IDENTIFIER = re.compile(r"[A-Z]++(?:_[A-Z0-9]++)++|[a-z_]++(?:\.[A-Za-z_]++){2,}+")
_PROSE = re.compile(r"^[^a-z]\S*+ .*+$|[.:?!]\s*+$|(?i:password|secret|token|key)")
_SWITCH = re.compile(r"[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z])")
FILLER = re.compile(
    r"(?i)(?:pass(?:word|wd)?|pwd?|secret|token|key|api|user(?:name)?|admin|root|guest|test(?:ing)?"
    r"|dummy|fake|example|sample|placeholder|change|me|my|your|here|some|foo|bar|baz|not?|needed"
    r"|required|used|unused|set|none|null|empty|true|false|default|local|ollama|lm|studio|sk"
    r"|postgres|mysql|redis|redacted|x++|123(?:456?)?|[-_. ])++"
)
_KEYWORDS = {"string", "boolean", "number", "integer", "optional", "undefined", "inherit", "write"}
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) ")


def _assigned_secrets(text: str, *, data: bool = False) -> Iterator[tuple[int, int]]:
    """Where each value starts and ends.

    With `data`, the text is known not to be code, so an unquoted word is a value too.
    """
    done = 0
    for word in _CANDIDATE.finditer(text.replace(_LONGER_IN_LOWER_CASE, "I").lower()):
        if word.start() < done:
            continue
        before = text[max(0, word.start() - 80) : word.start()]
        # Read backwards, as a search anchored at the end would try every start.
        prefix = len(found[0]) if (found := _NAME_START.match(before[::-1])) else 0
        name = text[word.start() - prefix : word.end()]
        span = _value_after(text, word.end(), name, before[: len(before) - prefix], data)
        if inside := _values_inside(text, word.end(), name):
            # A table of names or messages is common, so a plain word in one does not count.
            generated = (each for each in inside if _SWITCH.search(text, *each))
            yield from (s for s in generated if _is_secret(name.rstrip("sS"), text[slice(*s)]))
        elif span:
            start, end = span
            if scheme := _SCHEME.match(text, start, end):
                start = scheme.end()
            if _is_secret(name, text[start:end]) and not _is_filled_in(text, start, end):
                yield start, end
            # Unquoted, a long value could be read again for each name inside it.
            if end - start > _LONG and text[start - 1] not in "\"'`":
                done = end


def generated_literals(text: str) -> Iterator[str]:
    """Strings that look generated, whatever they are assigned to."""
    for value in _WORD_IN_QUOTES.findall(text):
        if not (_is_placeholder(value) or _is_template(value)) and (
            len(_SWITCH.findall(value)) >= 2 or _has_random_digits(value)
        ):
            yield value


def _values_inside(text: str, at: int, name: str) -> list[tuple[int, int]]:
    """The password of `auth=(user, password)`, or the values of `PASSWORDS = {user: password}`."""
    operator = _OPERATOR.match(text, at)
    if not operator:
        return []
    at = operator.end()
    if _LOGIN_NAME.search(name) and (pair := _PAIR.match(text, at)):
        found = _LITERAL.match(text, pair.end())
        return [found.span("text")] if found and found["text"] else []
    spans: list[tuple[int, int]] = []
    while len(spans) < _MOST_ENTRIES and (entry := _ENTRY.match(text, at)):
        found = _LITERAL.match(text, entry.end())
        if not (found and found["text"] and name.lower().endswith("s")):
            break
        spans.append(found.span("text"))
        at = found.end()
    return spans


def _value_after(text: str, at: int, name: str, before: str, data: bool) -> tuple[int, int] | None:
    if found := _ANYWHERE.match(text, at):
        return found.span(found.lastindex or 0)
    operator = _OPERATOR.match(text, at)
    if not operator and (argument := _ARGUMENT.match(text, at)) and _CALL.search(before):
        operator = argument
    if text.startswith("(", at) and name.startswith(("set", "with")):
        found = _LITERAL.match(text, at)
        return found.span("text") if found and found["text"] else None
    is_choice = before.endswith(('? "', "? '"))
    if operator and not is_choice and (found := _LITERAL.match(text, operator.end())):
        return found.span("text" if found["text"] else "escaped")
    if data and (found := _DATA.match(text, at)):
        if found[1]:
            return found.span(1)
        # In a script, the command follows the variable on the same line.
        value = found[2].partition(" ")[0] if text[at] == "=" and name.isupper() else found[2]
        return None if _STRUCTURE.search(value) else (found.start(2), found.start(2) + len(value))
    if data and (name.startswith("--") or before.endswith("ENV ")):
        return found.span(1) if (found := _SPACED.match(text, at)) else None
    if operator and (found := _LOOSE.match(text, operator.end())):
        is_variable = operator[0] == "=" and (name.isupper() or name.startswith("--"))
        if _cannot_be_code(found[0], least=1 if is_variable else 3):
            return found.span()
    return None


def _is_filled_in(text: str, start: int, end: int) -> bool:
    """Whether the code around a string puts values into it."""
    is_formatted = text[start - 1] == "`" or text.startswith((".format(", " % "), end + 1)
    return is_formatted and _is_template(text[start:end])


def _cannot_be_code(value: str, least: int) -> bool:
    is_name = value.isidentifier() and (value.isupper() or _CANDIDATE.search(value.lower()))
    return len(_SWITCH.findall(value)) >= least and not (is_name or _CODE.search(value))


def _is_secret(name: str, value: str) -> bool:
    if len(value) < MIN_LENGTH or _is_placeholder(value):
        return False
    words = _words(name)
    spaced = " ".join(words)
    switches = len(_SWITCH.findall(value))
    if not switches and set(_words(value)) <= {*words, "x"} and not value.isdigit():
        return False  # ACCESS_TOKEN = "access_token"
    if _SURE_NAME.search(spaced):
        return not (" " in value and _PROSE.search(value))
    if " " in value or not value.isascii() or _NAME_ABOUT_A_SECRET.search(spaced):
        return False
    if _is_template(value):
        return False
    if _LIKELY_NAME.search(spaced):
        is_long = len(value) >= 16 and words[-1] == "token" and "_" not in value
        return len(value) >= 8 and (switches >= 2 or is_long or _has_random_digits(value))
    if "key" in words:
        return len(value) >= (12 if len(words) > 1 and name.isupper() else 20) and switches >= 4
    return False


def _has_random_digits(value: str) -> bool:
    return bool(re.search(r"[0-9]{3}", value) and re.search(r"[A-Za-z]{2}", value))


def _is_placeholder(value: str) -> bool:
    """Whether the whole value is something other than a secret."""
    return bool(
        value.lower().rstrip("?") in _KEYWORDS
        or FILLER.fullmatch(value)
        or _NOT_A_VALUE.fullmatch(value)
        or not _REFERENCE.sub("", value).strip(_SEPARATORS)
        or (_IDENTIFIER.fullmatch(value) and not _SWITCH.search(value))
    )


def _is_template(value: str) -> bool:
    """Random punctuation may spell a reference, so a value that looks generated is no template."""
    return bool(_REFERENCE.search(value)) and len(_SWITCH.findall(value)) < 6


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


# Masking, and secrets that are known by their shape or their value.

MASK = "***"
MIN_GIVEN_LENGTH = 6
MIN_GUESSED_LENGTH = 8
_MIN_FRAGMENT_LENGTH = 20

# A token starts a word, or follows an escape (\n, %3D, a colour code). Anchoring it so, with
# possessive repeats, keeps every search linear.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[\[;0-9][0-9]m))"
_WORD_START = r"(?:(?<![\w-])|(?<=\\n))"
_MIXED = r"(?=[\w-]{0,60}?[A-Z0-9])"
_SHAPES = {
    "GitHub token": rf"{_START}(?:ghs_{_MIXED}[\w-]++(?:\.[\w-]++){{2,}}|ghs_[\w-]{{30,}}+"
    r"(?:\.[\w-]++)*+|gh[pour]_[A-Za-z0-9]{30,}+|github_pat_\w{30,}+)",
    "GitLab token": rf"{_START}gl(?:pat|dt|rt|ptt)-[\w-]{{20,}}+",
    "model API key": rf"{_WORD_START}(?:sk-(?:{_MIXED}[\w-]{{20,}}+|[a-z]{{32,}}+)"
    r"|(?:hf_|gsk_|xai-)[A-Za-z0-9]{30,}+)",
    "AWS access key": rf"{_START}(?:AKIA|ASIA)[A-Z0-9]{{16}}(?<!EXAMPLE)(?![A-Za-z0-9])",
    "Google API key": rf"{_START}(?:AIza[\w-]{{35}}|ya29\.[\w-]{{30,}}+)",
    "Slack token": rf"{_START}(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{{10,}}+",
    "Stripe key": rf"{_START}[sr]k_live_[A-Za-z0-9]{{20,}}+",
    "package index token": rf"{_START}(?:pypi-Ag[\w-]{{40,}}+|npm_[A-Za-z0-9]{{36}}"
    r"|dckr_pat_[\w-]{20,}+)",
    "signed web token": rf"{_WORD_START}eyJ[\w-]{{10,}}+\.eyJ[\w-]{{10,}}+\.[\w-]{{20,}}+",
}
# Plain searches for these rule out nearly all text much faster than the patterns do.
_PREFIXES = {
    "GitHub token": ("ghs_", "ghp_", "gho_", "ghu_", "ghr_", "github_pat_"),
    "GitLab token": ("glpat-", "gldt-", "glrt-", "glptt-"),
    "model API key": ("sk-", "hf_", "gsk_", "xai-"),
    "AWS access key": ("AKIA", "ASIA"),
    "Google API key": ("AIza", "ya29."),
    "Slack token": ("xox", "xapp-"),
    "Stripe key": ("k_live_",),
    "package index token": ("pypi-Ag", "npm_", "dckr_pat_"),
    "signed web token": (".eyJ",),
}
_KEY_MARK = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/]{16,}+={0,2}")
_MAX_KEY_LINE_GAP = 160
_URL_PASSWORD = re.compile(r"://[^\s:/@'\"]{0,256}+:([^\s/@'\"]{1,2048}+)@([\w.-]{1,255}+)")
_LETTERS_AND_DIGITS = re.compile(r"(?=.*[A-Za-z])(?=.*[0-9]).{6}")
_ELLIPSIS = re.compile(r"\.\.\.|…")
_MAX_CUT_LENGTH = 120
_AUTHORIZATION = re.compile(
    r"(?i)authorization['\"]?[:=] {0,3}['\"]?(?:basic|bearer|token) ([\w.+/~-]{32,}+=*+)"
)
_EXAMPLE_HOST = re.compile(
    r"(?i)(?:^|\.)(?:example(?:\.\w+)?|test|invalid|localhost|host(?:name)?)$"
)
_TEMPLATE = re.compile(r"[{}<>]|^\$|^%[s(]|^\*+$")
_SECRET_NAME = re.compile(
    r"(?i)TOKEN(?!S|IZ)|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|APIKEY"
    r"|(?:^|[_-])(?:KEY|PASS|PAT|AUTH|DSN)(?:$|[_-])|_PWD$"
)
_VARIABLE_ABOUT_A_SECRET = re.compile(
    r"(?i)[_-](?:FILE|PATH|DIR|SOCK|URL|URI|NAME|ID|TYPE|METHOD|HELPER|HOST|USER(?:NAME)?)$"
    r"|PUBLIC|^GIT_CONFIG_KEY|^GPG_KEY$|CACHE_KEY"
)
_PLAIN_VALUE = re.compile(r"[A-Za-z][a-z]{0,15}|[0-9.]{1,11}|[~.]?(?:/[a-z0-9_.-]++)++/?")


class _Found(NamedTuple):
    start: int
    end: int
    kind: str


def redact(text: str, secrets: Iterable[str] = (), *, guess: bool = True) -> str:
    """Mask the given values, in their usual encodings too, and whatever is shaped like a token.

    With `guess`, also what is probably a secret, such as a value assigned to a secret-like name.
    Line numbers stay true: a masked stretch keeps its line breaks.
    """
    pieces: list[str] = []
    done = 0
    spans = (found[:2] for found in _find(text, secrets))
    for start, end in sorted(chain(spans, _probable(text) if guess else ())):
        if start > done or not pieces:
            pieces += text[done:start], MASK
        pieces.append("\n" * text.count("\n", max(start, done), end))
        done = max(done, end)
    return "".join(pieces) + text[done:]


def find_secret(text: str, secrets: Iterable[str] = ()) -> str:
    """The kind of secret that `text` holds, such as "GitHub token"; "" if it holds none."""
    return next((found.kind for found in _find(text, secrets)), "")


def values_in(text: str, *, data: bool) -> Iterator[str]:
    """The probable secrets in a file. `data` says that it is configuration and not code."""
    for start, end in _probable(text, data=data):
        value = text[start:end]
        # As the program will see it, too.
        yield from {value, unquote(value), re.sub(r"\\(.)", r"\1", value)}


def secrets_in(environ: Mapping[str, str]) -> tuple[str, ...]:
    """The values that are keys, tokens or passwords, going by their names, and URLs' passwords."""
    values: list[str] = []
    for name, raw in environ.items():
        value = raw.strip()
        if _SECRET_NAME.search(name) and not _VARIABLE_ABOUT_A_SECRET.search(name):
            values.append(value)
        values += (unquote(match[1]) for match in _URL_PASSWORD.finditer(value))
    return tuple(dict.fromkeys(filter(_is_distinctive, values)))


def _is_distinctive(value: str) -> bool:
    return len(value) >= MIN_GUESSED_LENGTH and not (
        FILLER.fullmatch(value) or _PLAIN_VALUE.fullmatch(value)
    )


def _find(text: str, secrets: Iterable[str]) -> Iterator[_Found]:
    for kind, shape in _SHAPES.items():
        if any(prefix in text for prefix in _PREFIXES[kind]):
            yield from (_Found(*match.span(), kind) for match in re.finditer(shape, text, re.ASCII))
    yield from _private_keys(text)
    if given := tuple(secrets):
        yield from (_Found(*span, "configured secret") for span in _index(given).find(text))
    for match in _URL_PASSWORD.finditer(text):
        if _is_real_password(match[1], host=match[2]):
            yield _Found(*match.span(1), "password in a URL")
    for match in _AUTHORIZATION.finditer(text):
        yield _Found(*match.span(1), "authorization header")


def _probable(text: str, *, data: bool = False) -> Iterator[tuple[int, int]]:
    yield from _assigned_secrets(text, data=data)
    for match in _URL_PASSWORD.finditer(text):
        password = match[1]
        # A password that looks generated counts on any host, localhost included.
        host = "" if _LETTERS_AND_DIGITS.match(unquote(password)) else match[2]
        if _is_real_password(password, host):
            yield match.span(1)


def _is_real_password(password: str, host: str) -> bool:
    if len(password) < 5 or _TEMPLATE.search(password) or FILLER.fullmatch(unquote_plus(password)):
        return False
    return not _EXAMPLE_HOST.search(host) or (len(password) >= 12 and _is_distinctive(password))


def _private_keys(text: str) -> Iterator[_Found]:
    """The encoded lines after each BEGIN mark. Code that only names the marks has none."""
    marks = list(_KEY_MARK.finditer(text))
    stops = [mark.start() for mark in marks[1:]] + [len(text)]
    for index, mark in enumerate(marks):
        if mark[1] != "BEGIN":
            continue
        start, end = None, mark.end()
        for line in _KEY_LINE.finditer(text, end, stops[index]):
            if line.start() - end > _MAX_KEY_LINE_GAP:
                break
            start, end = start or line.start(), line.end()
        if start is not None:
            closed = index + 1 < len(marks) and stops[index] - end <= _MAX_KEY_LINE_GAP
            yield _Found(mark.start(), marks[index + 1].end() if closed else end, "private key")


class _Index:
    """Finds any number of values in one pass over a text."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._spellings = {each for secret in secrets for each in _spellings(secret.strip())}
        self._lengths: dict[str, set[int]] = {}
        for spelling in self._spellings:
            self._lengths.setdefault(spelling[:MIN_GIVEN_LENGTH], set()).add(len(spelling))
        cuts = range(MIN_GIVEN_LENGTH, _MAX_CUT_LENGTH)
        whole = self._spellings.intersection(secrets)
        self._heads = {secret[:size] for secret in whole for size in cuts[: len(secret)]}
        self._tails = {secret[-size:] for secret in whole for size in cuts[: len(secret)]}

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        lengths, size = self._lengths, MIN_GIVEN_LENGTH
        for start in (n for n in range(len(text)) if text[n : n + size] in lengths):
            for length in lengths[text[start : start + size]]:
                value, end = text[start : start + length], start + length
                if value in self._spellings and not _is_part_of_a_word(text, start, end):
                    yield start, start + len(value)
        # Test runners shorten a long value to its two ends: 'hunter2-a...b-9f3'.
        for dots in _ELLIPSIS.finditer(text):
            start, end = dots.span()
            for cut in range(size, _MAX_CUT_LENGTH):
                if cut <= start and text[start - cut : start] in self._heads:
                    yield start - cut, start
                if end + cut <= len(text) and text[end : end + cut] in self._tails:
                    yield end, end + cut


_index = lru_cache(maxsize=8)(_Index)


def _is_part_of_a_word(text: str, start: int, end: int) -> bool:
    """Only for a short value that is a word itself, which may well start a longer one."""
    is_word = end - start < 12 and text[start:end].isalpha()
    return is_word and text[end : end + 1].isalpha()


def _spellings(secret: str) -> Iterator[str]:
    # Local model servers take any key, and masking "ollama" or "test" would mangle code.
    if len(secret) < MIN_GIVEN_LENGTH or (FILLER.fullmatch(secret) and secret.isalpha()):
        return
    data = secret.encode(errors="replace")
    yield from (secret, quote(data), quote(data, safe=""), quote_plus(data), data.hex())
    yield from (json.dumps(secret)[1:-1], repr(secret)[1:-1])
    yield from (
        line.strip()
        for line in secret.splitlines()
        if len(line.strip()) >= _MIN_FRAGMENT_LENGTH and not line.startswith("-----")
    )
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        # Inside longer data, such as user:token, the secret may start at any of three offsets.
        for offset in range(3):
            encoded = encode(bytes(offset) + data).decode()
            yield encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
