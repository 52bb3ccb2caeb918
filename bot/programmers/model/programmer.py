"""The programmer that is a language model: one conversation, which goes on over the rounds."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.patch import Patch
from selfdebug.bot.programmers.contract import ModelTools, Proposal, Tools
from selfdebug.bot.programmers.edits.draft import EditError
from selfdebug.bot.programmers.model.agent import Agent
from selfdebug.bot.programmers.model.checkpoint import Checkpoint, Checkpoints, Goal, Progress
from selfdebug.bot.programmers.model.client import ModelClient
from selfdebug.bot.programmers.model.masking import apply_to_masked
from selfdebug.bot.programmers.model.prompt import Brief
from selfdebug.bot.programmers.team import best_of
from selfdebug.bot.records.run import Round
from selfdebug.bot.text import decode
from selfdebug.sandbox.contract import Changes

MAX_REPLY_TOKENS = 8192
_MIN_REPLY_TOKENS = 512
_STEADY, _VARIED = 0.2, 0.8


class ModelProgrammer:
    def __init__(
        self,
        client: ModelClient,
        *,
        context_tokens: int,
        edit_tests: bool,
        fills_context: bool = False,
        reply_tokens: int | None = None,
        candidates: int = 1,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.client = client
        self._candidates, self._checkpoints = candidates, checkpoints
        self._context_tokens, self._fills_context = context_tokens, fills_context
        self._edit_tests = edit_tests
        # A small context suggests a small model, which would ramble up to any cap.
        usual = min(MAX_REPLY_TOKENS, max(_MIN_REPLY_TOKENS, context_tokens // 2))
        self._reply_tokens = reply_tokens or usual
        self._agents: list[Agent] = []
        """One for each candidate of the last round."""

    def propose(
        self, bug: Bug, history: Sequence[Round], tools: Tools, *, fresh_start: bool
    ) -> Proposal:
        leader = self._leader("fix", bug, history, tools, fresh_start)
        if self._candidates == 1:
            return self._work(leader, tools, is_first=True)
        # The others branch off from the conversation that got furthest.
        start = leader.progress
        self._agents += (
            self._agent(leader.brief, tools, start) for _ in range(1, self._candidates)
        )

        def attempt(tools: ModelTools, number: int) -> Proposal:
            return self._work(self._agents[number], tools, is_first=not number)

        return best_of(attempt, self._candidates, tools, partial(self._cancel, tools))

    def write_test(self, bug: Bug, history: Sequence[Round], tools: Tools) -> Proposal:
        checkpoints = self._checkpoints
        if checkpoints and not history and (test := checkpoints.finished_test):
            return Patch(changes=test, explanation="The test that the earlier run wrote.")
        proposal = self._work(self._leader("test", bug, history, tools, False), tools, True)
        if checkpoints and isinstance(proposal, Patch):
            checkpoints.issue_test = proposal.changes
        return proposal

    def close(self) -> None:
        while self._agents:
            self._agents.pop().scratch.close()

    def _leader(
        self, goal: Goal, bug: Bug, history: Sequence[Round], tools: Tools, fresh_start: bool
    ) -> Agent:
        """The conversation to go on with, told how the last round ended; or a new one."""
        agents = [agent for agent in self._agents if agent.brief.goal == goal]
        if agents and history and not fresh_start:
            leader = min(agents, key=lambda agent: _distance(agent, history[-1]))
            self._agents.remove(leader)
            self.close()
            self._agents = [leader]
            leader.tell(history[-1].feedback or history[-1].summary)
            return leader
        brief = Brief(
            goal=goal,
            bug=bug,
            earlier=history,
            context_tokens=self._context_tokens,
            fills_context=self._fills_context,
            writes_text=bool(agents) and all(agent.writes_text for agent in agents),
        )
        self.close()
        resumed = self._checkpoints.take(goal) if self._checkpoints else None
        start = resumed.progress if resumed else Progress(changes=self._under_revision(brief))
        self._agents = [leader := self._agent(brief, tools, start)]
        if resumed and resumed.news:
            leader.tell(resumed.news)
        return leader

    def _agent(self, brief: Brief, tools: ModelTools, start: Progress) -> Agent:
        cap, edit_tests = self._reply_tokens, self._edit_tests
        return Agent(self.client, brief, tools, start, reply_tokens=cap, edit_tests=edit_tests)

    def _work(self, agent: Agent, tools: ModelTools, is_first: bool) -> Proposal:
        def keep() -> None:
            if is_first and self._checkpoints:
                goal, model = agent.brief.goal, self.client.model
                self._checkpoints.save(Checkpoint(goal=goal, model=model, progress=agent.progress))

        return agent.work(tools, _STEADY if is_first and not agent.brief.earlier else _VARIED, keep)

    def _cancel(self, tools: Tools) -> None:
        tools.call_off()
        for agent in self._agents:
            agent.scratch.cancel()

    def _under_revision(self, brief: Brief) -> Changes:
        bug = brief.bug
        with suppress(EditError):
            if bug.task.earlier_patch and brief.goal == "fix":
                return apply_to_masked(bug.task.earlier_patch, bug.tree, (), self.client.redact)
        return {}


def _distance(agent: Agent, judged: Round) -> int:
    """How far its files are from the round's diff, which the repo's fixers may have tidied."""
    added = {line[1:] for line in judged.diff.splitlines() if line.startswith("+")}
    own: set[str] = set()
    for path, file in agent.scratch.changes.items():
        old = (agent.brief.bug.tree.text(path) or "").splitlines()
        own |= set(decode(file.data).splitlines() if file else ()).difference(old)
    return len(own ^ added) + (bool(own) != bool(added)) * len(added)
