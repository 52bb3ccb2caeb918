"""One conversation of the model programmer, with its tools and its files."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from selfdebug.bot.patch import Patch
from selfdebug.bot.programmers.contract import Declined, ModelTools, Proposal, Unusable
from selfdebug.bot.programmers.edits.draft import CodeBlock, EditError
from selfdebug.bot.programmers.edits.reply import read_reply
from selfdebug.bot.programmers.model.answer import Answer, read_answer
from selfdebug.bot.programmers.model.checkpoint import Progress
from selfdebug.bot.programmers.model.client import ModelClient
from selfdebug.bot.programmers.model.conversation import Action, Conversation, Stuck, ToolError
from selfdebug.bot.programmers.model.masking import apply_to_masked, replace_in_masked
from selfdebug.bot.programmers.model.prompt import Brief, build_opening, render
from selfdebug.bot.programmers.scratch import COMMAND_SECONDS, OUTPUT_CHARACTERS
from selfdebug.bot.records.run import Message
from selfdebug.bot.sanitize import single_line
from selfdebug.sandbox.contract import Changes

STEPS = 50
"""Model calls in one round."""
_NO_REASON = "The model gave no reason."
_SHELL = (
    f"Run bash at the repo's root: no network, {COMMAND_SECONDS} s, {OUTPUT_CHARACTERS} characters "
    "of output. Files stay. Repo changes are your patch, so put scratch files in /tmp."
)
_EDIT = "Replace `old`, which must occur once, with `new`. With no `old`, create or append."
_TEST = "Check the patch: the rules, then the failing and the affected tests."
_SUBMIT = (
    "Submit the changed files. For the pull request, truthfully explain the cause, the change "
    "and anything left."
)
_WHOLE_PATCH = "If you answer with edits in text, send the whole patch, against the unpatched code."


class Agent:
    def __init__(
        self,
        client: ModelClient,
        brief: Brief,
        tools: ModelTools,
        start: Progress,
        *,
        reply_tokens: int,
        edit_tests: bool,
    ) -> None:
        self.brief, self._tools, self._edit_tests = brief, tools, edit_tests
        self._redact = client.redact
        self.scratch = tools.scratch(client.redact, start.changes)
        self._judged: Changes = {} if start.messages else start.changes
        """The files as they were when the last turn ended."""
        self._has_edited = bool(start.changes) and _has_calls(start.messages)
        """A tool made the files what they are, and not the edits of a reply in text."""
        self._conversation: Conversation[Proposal] = Conversation(
            client=client,
            meter=tools,
            opening=self._opening,
            actions=self._actions(),
            read_text=self._read_text,
            reply_tokens=reply_tokens,
            purpose=brief.goal,
            messages=list(start.messages),
        )

    @property
    def progress(self) -> Progress:
        return Progress(messages=tuple(self._conversation.messages), changes=self.scratch.changes)

    @property
    def writes_text(self) -> bool:
        return not _has_calls(self._conversation.messages)

    def tell(self, feedback: str) -> None:
        """What came of the last turn."""
        last = self._conversation.messages[-1]
        if last.role == "assistant" and not last.tool_calls and not self._has_edited:
            knows_how = self.brief.writes_text or not self._conversation.offers_tools
            how = _WHOLE_PATCH if knows_how else f"Use the tools, or text. {render('in_text')}"
            feedback = f"{feedback}\n\n{how}"
        self._conversation.tell(self._redact(feedback))

    def work(self, tools: ModelTools, temperature: float, keep: Callable[[], None]) -> Proposal:
        """One round. `keep` is called whenever `progress` has moved on."""
        conversation = self._conversation
        self._tools = conversation.meter = tools
        conversation.temperature, conversation.on_message = temperature, keep
        result = conversation.turn(STEPS)
        if isinstance(result, Patch):
            self._judged = result.changes
        return Unusable(feedback=result.feedback) if isinstance(result, Stuck) else result

    def _opening(self, room: int | None) -> tuple[str, str]:
        conversation, brief = self._conversation, self.brief
        brief = brief if conversation.offers_tools else replace(brief, writes_text=True)
        return build_opening(brief, room=room, is_small=conversation.is_small, redact=self._redact)

    # The tools.

    def _actions(self) -> list[Action[Proposal]]:
        edit, submit = ("path", "old", "new"), ("title", "explanation")
        others: list[Action[Proposal]] = [
            Action("edit", _EDIT, dict.fromkeys(edit, ""), self._edit, optional=["old"]),
            *([Action("test", _TEST, {}, self._test)] if self.brief.goal == "fix" else []),
            Action("submit", _SUBMIT, dict.fromkeys(submit, ""), self._submit, ends=True),
            Action("decline", "Give up.", {"reason": ""}, self._decline, ends=True),
        ]
        # Plain text has its own, simpler forms for the others.
        shell: Action[Proposal] = Action("shell", _SHELL, {"command": ""}, self._shell)
        return [shell, *(replace(action, in_text=False) for action in others)]

    def _shell(self, command: str) -> str:
        self._tools.say(f"Running: {single_line(self._redact(command), 120)}")
        before = self.scratch.changes
        output = self.scratch.run(command)
        self._has_edited |= self.scratch.changes != before
        return output

    def _edit(self, path: str, old: str, new: str) -> str:
        path = self.scratch.relative(path)
        self._tools.say(f"Editing {path}")
        try:
            changes = replace_in_masked(self.scratch.tree, path, old, new, self._redact)
        except EditError as error:
            raise ToolError(self._redact(str(error))) from None
        self.scratch.put({**self.scratch.changes, **changes})
        self._has_edited = True
        return "Done."

    def _test(self) -> str:
        self._tools.say("Trying the patch on the failing and the affected tests")
        passed, report = self._tools.check(self.scratch.changes)
        if not passed:
            raise ToolError(self._redact(report))
        return self._redact(report)

    def _submit(self, title: str, explanation: str) -> Proposal:
        answer = read_answer(explanation, title)
        if not (self.scratch.changes or answer.test_outdated):
            raise ToolError("No file of the repo is changed, so there is nothing to submit.")
        return self._proposal(answer, self.scratch.changes)

    def _decline(self, reason: str) -> Proposal:
        answer = read_answer(reason)
        return self._proposal(answer, self.scratch.changes if answer.test_outdated else {})

    def _proposal(self, answer: Answer, changes: Changes) -> Proposal:
        outdated = answer.test_outdated and self.brief.goal == "fix"
        if not changes:
            return Declined(explanation=answer.explanation or _NO_REASON, test_outdated=outdated)
        explanation = answer.explanation or answer.title
        return Patch(
            changes=changes, explanation=explanation, title=answer.title, test_outdated=outdated
        )

    # A reply with no tool call.

    def _read_text(self, text: str) -> Proposal | str:
        try:
            reply = read_reply(text, self.scratch.tree.paths | self.brief.bug.tree.paths)
        except EditError as error:
            return Unusable(feedback=str(error))
        answer = read_answer(reply.prose)
        outdated = answer.test_outdated and self.brief.goal == "fix"
        if answer.declines and not outdated:
            return self._proposal(answer, {})
        # A plain block of code may only quote what the tools have done.
        surely_edits = any(not isinstance(edit, CodeBlock) or edit.path for edit in reply.edits)
        has_news = self._has_edited and self.scratch.changes not in ({}, self._judged)
        if has_news and not surely_edits:
            return self._proposal(answer, self.scratch.changes)
        if not (surely_edits or outdated or self.writes_text) and self._conversation.offers_tools:
            return "That reply called no tool. Go on, or call submit or decline."
        try:
            changes = self._apply(text)
        except EditError as error:
            if has_news and error.is_made:
                return self._proposal(answer, self.scratch.changes)
            # The finding stands without its suggestion, unless the suggestion is to be applied.
            if outdated and not (self._edit_tests and surely_edits):
                return self._proposal(answer, {})
            return Unusable(feedback=str(error), explanation=answer.explanation)
        self.scratch.put(changes)
        return self._proposal(answer, changes)

    def _apply(self, text: str) -> Changes:
        """On the files as tools left them; else on the unpatched code, or on the last patch."""
        bug, current = self.brief.bug, self.scratch.changes
        hints = list(dict.fromkeys(suspect.path for suspect in bug.suspects))

        def on_top_of(under: Changes) -> Changes:
            over = apply_to_masked(text, bug.tree.changed(under), hints, self._redact)
            return {p: file for p, file in {**under, **over}.items() if file != bug.tree.file(p)}

        try:
            return on_top_of(current if self._has_edited else {})
        except EditError:
            with suppress(EditError):
                if current and not self._has_edited and (changes := on_top_of(current)):
                    return changes
            raise


def _has_calls(messages: Sequence[Message]) -> bool:
    return any(message.tool_calls for message in messages)
