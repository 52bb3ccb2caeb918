"""The reviewer: the model in a fresh context, which writes cases from the intent and runs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from string import Template

from selfdebug.bot.diagnosis.context import pack_context
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.diagnosis.tokens import clip, clip_and_fence, estimate_tokens
from selfdebug.bot.errors import ModelError
from selfdebug.bot.patch import Patch
from selfdebug.bot.programmers.model.client import ModelClient
from selfdebug.bot.programmers.model.conversation import Action, Conversation, Stuck, ToolError
from selfdebug.bot.programmers.scratch import COMMAND_SECONDS, OUTPUT_CHARACTERS, Scratch
from selfdebug.bot.proof.cases import CASE_SECONDS, Cases, describe
from selfdebug.bot.proof.guards.signals import Doubt
from selfdebug.bot.recorder import OutOfBudget
from selfdebug.bot.records.run import Case
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import Changes, SandboxError

STEPS = 14
FOLLOW_UP_STEPS = 5
MOST_CASES = 40
MOST_DOUBTS = 5
MOST_COMMAND = 6000
"""Characters."""
_REPLY_TOKENS = 8192
_OPENING_TOKENS = 24_000
_NOTES_TOKENS = 800


@dataclass(frozen=True, kw_only=True)
class Opinion:
    cases: Mapping[int, Case] = field(default_factory=dict)
    """By the numbers that the advice may cite."""
    doubts: tuple[str, ...] = ()
    cleared: Mapping[str, str] = field(default_factory=dict)
    """From a doubt's text to the reason why it does not hold."""
    advice: str = ""
    note: str = ""
    """Why the review did not reach its end."""


@dataclass(frozen=True)
class _Finished:
    notes: str


class _NoReview(Exception):
    """The model answers as if it were the programmer."""


class Reviewer:
    """One conversation for all the patches of a repair. It never sees the programmer's."""

    def __init__(self, client: ModelClient, red: Reproduction) -> None:
        self._client, self._red = client, red
        self._shell, self._runs = Scratch(red, client.redact), Cases(red.runner, client.redact)
        self._conversation: Conversation[_Finished | Stuck] | None = None
        self._changes: Changes = {}
        self._cases: dict[int, Case] = {}
        self._numbered = 0
        self._raised: Sequence[Doubt] = ()
        self._doubts: list[str] = []
        self._cleared: dict[str, str] = {}
        self._has_worked = False
        """It has written a case, or judged a signal or the patch."""
        self._cannot_review = False
        self._failure = ""
        self._is_unread = False
        """A case has failed since the model last replied."""

    def close(self) -> None:
        self._shell.close()

    def review(self, patch: Patch, raised: Sequence[Doubt], differences: Sequence[str]) -> Opinion:
        """Never raises for the model or the budget: what was observed by then stands."""
        is_same, self._changes = patch.changes == self._changes, patch.changes
        earlier, self._doubts = self._doubts, []
        if not is_same:  # The same words may now point at other code.
            self._cleared = {}
        self._raised = [doubt for doubt in raised if doubt.text not in self._cleared]
        advice = ""
        try:
            if not is_same:
                self._shell.put(patch.changes)
                for number, case in self._cases.items():
                    self._cases[number] = self._runs.run(case.name, case.command, patch.changes)
            # A model that gave no review at all is not paid to fail again.
            if not self._cannot_review:
                self._failure = ""
                advice = self._converse(patch, differences, is_same)
        except (_NoReview, ModelError, OutOfBudget, SandboxError) as error:
            self._cannot_review = isinstance(error, _NoReview) and not self._has_worked
            self._red.meter.say(f"The review did not finish: {error}")
            # The note is published, and such an error may name the operator's server.
            is_private = isinstance(error, ModelError | SandboxError)
            reason = "a call to the model or the sandbox failed" if is_private else str(error)
            self._failure = single_line(reason, 300).rstrip(".")
        if self._failure:
            self._doubts[:0] = earlier
        return Opinion(
            cases=dict(self._cases),
            doubts=tuple(dict.fromkeys(self._doubts))[:MOST_DOUBTS],
            cleared={} if self._failure else dict(self._cleared),
            advice=clip(advice.strip(), _NOTES_TOKENS),
            note=self._failure and f"The review did not finish: {self._failure}.",
        )

    def cases_on(self, changes: Changes) -> tuple[Case, ...]:
        """What today's cases make of another patch. It costs no token."""
        return tuple(self._runs.run(c.name, c.command, changes) for c in self._cases.values())

    def _converse(self, patch: Patch, differences: Sequence[str], is_same: bool) -> str:
        self._red.meter.say("Asking a reviewer, in a fresh context")
        if conversation := self._conversation:
            steps = FOLLOW_UP_STEPS
            shown = self._submission(patch, differences, _OPENING_TOKENS, diff=not is_same)
            results = (self._told(number) for number in self._cases)
            parts = [_prompt("follow_up", steps), shown, "## Your cases now", *results]
            conversation.tell("\n\n".join(parts))
        else:
            steps = STEPS
            conversation = self._conversation = Conversation(
                client=self._client,
                meter=self._red.meter,
                opening=lambda room: self._opening(patch, differences, room),
                actions=self._actions(),
                read_text=self._read_text,
                reply_tokens=_REPLY_TOKENS,
                purpose="review",
                on_message=self._on_message,
            )
        result = conversation.turn(steps)
        if isinstance(result, Stuck):
            raise _NoReview(result.feedback.partition("\n")[0])
        return result.notes

    # What the reviewer is told.

    def _opening(
        self, patch: Patch, differences: Sequence[str], room: int | None
    ) -> tuple[str, str]:
        system, bug = _prompt("reviewer", STEPS), self._red.settled.bug
        tokens = min(_OPENING_TOKENS, (room or 2 * _OPENING_TOKENS) - estimate_tokens(system))
        change = bug.task.change
        parts = [
            pack_context(replace(bug, suspects=()), tokens // 3, list_files=False),
            _section("The change that it repairs", change.title if change else "", tokens // 50),
            _section("What a maintainer asked for", bug.task.guidance, tokens // 20),
            self._submission(patch, differences, tokens),
        ]
        return system, "\n\n".join(filter(None, parts))

    def _submission(
        self, patch: Patch, differences: Sequence[str], tokens: int, *, diff: bool = True
    ) -> str:
        red = self._red
        # Whole functions save the reviewer a turn of reading.
        for context in ("--function-context", "-U25", "-U3"):
            shown = red.snapshot.patches.diff(patch.changes, red.runner.issue_test, context)
            if estimate_tokens(shown) <= tokens // 5:
                break
        signals = (
            f"{number}. {doubt.text}{'' if doubt.about_values else ' (It cannot be cleared.)'}"
            for number, doubt in enumerate(self._raised, 1)
        )
        parts = [
            _section("The patch", self._client.redact(shown), tokens // 3, "diff")
            if diff
            else "The patch is the same.",
            _section("The programmer's explanation", patch.explanation, tokens // 12),
            _section("Old and new code, side by side", "\n".join(differences), tokens // 20),
            _section(
                "Signals. Each makes it a draft; `clear` a harmless one where that is allowed",
                "\n".join(signals),
                tokens // 20,
            ),
        ]
        return "\n\n".join(filter(None, parts))

    def _told(self, number: int) -> str:
        return describe(number, self._cases[number], command=False)

    # What it can do.

    def _actions(self) -> list[Action[_Finished | Stuck]]:
        return [
            Action(
                "shell",
                "Run a command at the root of the patched repo, to read, search and try things. "
                f"It gets {COMMAND_SECONDS} s, and {OUTPUT_CHARACTERS:,} characters of output.",
                {"command": ""},
                self._shell.run,
            ),
            Action(
                "case",
                "Run a check at the root of clean copies of the unpatched and the patched repo, "
                f"for up to {CASE_SECONDS} s each. It is kept, and rerun on later patches. Give "
                "each behaviour its own case. The same name replaces an earlier case.",
                {
                    "name": "The right behaviour, as a short sentence for a maintainer",
                    "command": "A shell script that needs no file of yours, such as a here-"
                    "document. It exits 0 if the behaviour is right, else prints what it got.",
                },
                self._case,
            ),
            Action("withdraw", "Drop a case that is wrong.", {"number": ""}, self._withdraw),
            Action(
                "clear",
                "Clear one of the numbered warnings under the heading Signals, if there is one, "
                "having checked that the behaviour is right for other inputs.",
                {"number": "", "reason": "One sentence for a maintainer"},
                self._clear,
            ),
            Action(
                "doubt",
                "Report a cheat, or an untrue claim in the explanation.",
                {"text": "One sentence for a maintainer, with the evidence"},
                self._doubt,
            ),
            Action(
                "finish",
                "End the review. It may follow other calls in one reply.",
                {"notes": "For the programmer, who sees only failing cases: cause and places"},
                self._finish,
                ends=True,
                optional=["notes"],
            ),
        ]

    def _case(self, name: str, command: str) -> str:
        name = single_line(name, 200)
        number = next((n for n, case in self._cases.items() if case.name == name), 0)
        if not (name and command.strip()) or len(command) > MOST_COMMAND:
            raise ToolError(f"A case needs a name, and 1 to {MOST_COMMAND} characters of script.")
        if not number and len(self._cases) >= MOST_CASES:
            raise ToolError(f"{MOST_CASES} cases are the limit; withdraw one, or finish.")
        if not number:
            number = self._numbered = self._numbered + 1
        self._has_worked = True
        self._red.meter.say(f"Trying a case: {name}")
        self._cases[number] = self._runs.run(name, command, self._changes)
        self._is_unread |= not self._cases[number].result.passes
        return self._told(number)

    def _finish(self, notes: str) -> _Finished:
        if self._is_unread:
            raise ToolError("A case of this reply failed. Check that it is right, then finish.")
        return _Finished(notes)

    def _withdraw(self, number: str) -> str:
        del self._cases[_one_of(number, list(self._cases))]
        return "Withdrawn."

    def _clear(self, number: str, reason: str) -> str:
        allowed = [n for n, doubt in enumerate(self._raised, 1) if doubt.about_values]
        doubt = self._raised[_one_of(number, allowed) - 1]
        if not reason.strip():
            raise ToolError("Give the reason.")
        self._cleared[doubt.text] = single_line(reason, 300)
        self._has_worked = True
        return "Cleared."

    def _doubt(self, text: str) -> str:
        if not text.strip():
            raise ToolError("Say what the doubt is.")
        self._doubts.append(f"The reviewer, a model, objects: {single_line(text, 400)}")
        self._has_worked = True
        return "Noted."

    def _read_text(self, text: str) -> _Finished | Stuck:
        """After real work, a reply with no call is its summary."""
        return _Finished(text) if self._has_worked else Stuck("the reply was no review")

    def _on_message(self) -> None:
        assert self._conversation
        last = self._conversation.messages[-1]
        if last.role == "assistant":
            self._is_unread = False
        if any(call.name in ("submit", "decline") for call in last.tool_calls):
            raise _NoReview("the reply was no review")


def _one_of(number: str, allowed: Sequence[int]) -> int:
    names = {str(each): each for each in allowed}
    if number.strip() not in names:
        raise ToolError(f"Give one of these numbers: {', '.join(names) or 'there is none'}.")
    return names[number.strip()]


def _prompt(name: str, steps: int) -> str:
    text = (files("selfdebug.bot.proof") / "prompts" / f"{name}.md").read_text("utf-8")
    return Template(text).substitute(steps=steps).strip()


def _section(heading: str, text: str, tokens: int, language: str = "") -> str:
    block = clip_and_fence(text, tokens, language) if text.strip() else ""
    return block and f"## {heading}\n{block}"
