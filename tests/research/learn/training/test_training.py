# ruff: noqa: E402
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="training needs selfdebug[train]; .ci/run installs it")

from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.run import Message, Tool, ToolCall
from selfdebug.bot.research.learn.rewards import Reward, Scorer
from selfdebug.bot.research.learn.samples import (
    Kind,
    Sample,
    read_samples,
    refinement_prompt,
    write_samples,
)
from selfdebug.bot.research.learn.training.embedder import Embedder
from selfdebug.bot.research.learn.training.generation import generate
from selfdebug.bot.research.learn.training.policy import Example, Policy
from selfdebug.bot.research.learn.training.ppo import (
    Options,
    clipped_loss,
    explanation_tokens,
    reinforce,
)
from selfdebug.bot.research.learn.training.run import Plan
from selfdebug.bot.research.learn.training.sft import fine_tune
from selfdebug.bot.research.solve.problem import Problem
from tests.support.learning_tasks import ADD, SUBTRACTS, reply
from tests.support.runs import FIX
from tests.support.tiny_model import make_model
from tests.support.waiting import answers

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def sample(code, explanation="", passed=1, task="Add two numbers."):
    kind = Kind.EXPLAINED if explanation else Kind.FIX
    prompt = refinement_prompt(Problem(id="1", text=task, tests=()), SUBTRACTS, "got 0", kind)
    messages = (*prompt, Message("assistant", reply(code, explanation)))
    return Sample(messages=messages, bug="b", kind=kind, code=code, passed=passed)


GOOD = sample(ADD, "It subtracts.")
BAD = sample("while 1: 0\n", "Bananas grow in warm places.", passed=0)


def likelihoods(model, of):
    policy = Policy(str(model))
    with torch.no_grad():
        return policy.read([policy.example(of.prompt, of.reply)])[0][0].cpu()


def gain(before, after, of):
    return likelihoods(after, of) - likelihoods(before, of)


@pytest.mark.parametrize("length", [1, 60], ids=["shared prompts", "checkpointed"])
def test_a_padded_batch_gives_the_plain_loss_and_gradient(tiny, float32, length):
    policy = Policy(str(tiny))
    samples = [GOOD, BAD, sample(ADD, task="A longer task, to be padded against." * length)]
    examples = [policy.example(each.prompt, each.reply) for each in samples]
    weights = list(policy.trainable().values())

    ours = -sum(each.mean() for each, _ in policy.read(examples))
    plain = sum(
        policy.model(
            torch.tensor([each.prompt + each.answer], device=policy.device),
            labels=torch.tensor([(-100,) * len(each.prompt) + each.answer], device=policy.device),
        ).loss
        for each in examples
    )

    torch.testing.assert_close(ours, plain)
    gradients = [torch.autograd.grad(loss, weights) for loss in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert "a - b" in policy.text(examples[0].prompt)
    assert policy.text(examples[0].answer) == GOOD.reply and examples[0].answer[-1] in policy.ends


def test_a_long_pass_keeps_few_activations(tiny, monkeypatch):
    policy = Policy(str(tiny))
    example = Example((5,) * 1000, (6, 7))

    def kept():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            policy.read([example])
        return sum(sizes)

    checkpointed = kept()
    monkeypatch.setattr("selfdebug.bot.research.learn.training.policy._SHORT_PASS", 2000)

    assert checkpointed < kept() / 3


def test_in_a_long_conversation_only_the_last_answer_carries_loss(tiny, float32, tmp_path):
    turns = [Message("system", "Fix it.")]
    for n in range(12):
        turns += [Message("user", f"Test {n} fails. " * 6), Message("assistant", f"Try {n}.")]
    plan = Plan(model=str(tiny), batch=1, learning_rate=1e-3, lora=4, steps=1)

    history = fine_tune([Sample(messages=tuple(turns))], plan, tmp_path, print)

    tokenizer = AutoTokenizer.from_pretrained(tiny)
    text = tokenizer.apply_chat_template(list(map(asdict, turns)), tokenize=False)
    tokens, answer = tokenizer.encode(text.rstrip()), tokenizer.encode("Try 11.</s>")
    labels = [-100] * (len(tokens) - len(answer)) + answer
    plain = AutoModelForCausalLM.from_pretrained(tiny)
    loss = plain(torch.tensor([tokens]), labels=torch.tensor([labels])).loss
    assert history[0]["loss"] == pytest.approx(loss.item(), abs=1e-4)


def test_an_adapter_on_16_bit_weights_is_saved_without_rounding(tiny, bfloat16, tmp_path):
    policy = Policy(str(tiny), frozen=True)
    policy.add_adapter(4)
    kinds = {(each.requires_grad, each.dtype) for each in policy.model.parameters()}
    plan = Plan(model=str(tiny), batch=1, learning_rate=1e-6, lora=4, steps=1)

    fine_tune([sample(ADD, task="Add. " * 700)], plan, tmp_path, print)

    assert kinds == {(False, torch.bfloat16), (True, torch.float32)}
    before, after = (load_file(each / "model.safetensors") for each in (tiny, tmp_path))
    moved = [(after[name] - before[name]).abs() for name in before if "proj" in name]
    # Near these weights, 16 bits have steps of 5e-4.
    assert all(0 < each.median() < each.max() < 1e-5 for each in moved)


def test_a_full_device_is_a_clear_error(tiny, tmp_path, monkeypatch):
    def read(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Policy, "read", read)
    plan = Plan(model=str(tiny), batch=1, learning_rate=1e-3, lora=4)

    with pytest.raises(SelfdebugError, match="out of memory; use a larger GPU"):
        fine_tune([GOOD], plan, tmp_path, print)


def test_batched_answers_are_those_of_transformers_and_of_a_batch_of_one(tiny, float32):
    policy = Policy(str(tiny))
    prompts = [policy.prompt(sample(ADD, task="Add. " * n).prompt) for n in (5, 1, 1, 9)]
    greedy = dict(generate(policy, prompts, range(4), 12, 0))
    for at, prompt in enumerate(prompts):
        tokens = torch.tensor([prompt], device=policy.device)
        plain = policy.model.generate(tokens, max_new_tokens=12, do_sample=False)
        assert greedy[at] == tuple(plain[0, len(prompt) :].tolist())

    policy.ends = set(range(40))
    sampled = dict(generate(policy, prompts, range(4), 30, 1))

    assert sampled == {n: next(generate(policy, [prompts[n]], [n], 30, 1))[1] for n in range(4)}
    assert sampled[1] != sampled[2] and len(set(map(len, sampled.values()))) > 2


@pytest.mark.parametrize("lora", [0, 8])
def test_sft_makes_verified_answers_likelier_and_never_sees_failed_ones(tiny, tmp_path, lora):
    plan = Plan(model=str(tiny), batch=2, learning_rate=3e-3, lora=lora, steps=6)

    history = fine_tune([GOOD, sample(ADD), BAD], plan, tmp_path / "a", print)
    fine_tune([GOOD, sample(ADD)], plan, tmp_path / "b", print)

    assert history[-1]["loss"] < history[0]["loss"] - 0.5
    assert gain(tiny, tmp_path / "a", GOOD).mean() > 0.5
    assert gain(tiny, tmp_path / "a", sample(ADD)).mean() > 0.5
    assert not gain(tmp_path / "a", tmp_path / "b", BAD).any()


@pytest.mark.parametrize("lora", [0, 8])
def test_ppo_moves_towards_the_fix_that_passed_and_away_from_the_other(tiny, tmp_path, lora):
    good, bad = sample(ADD), sample("while 1: 0\n", passed=0)
    plan = Plan(model=str(tiny), batch=1, learning_rate=1e-3, lora=lora, steps=3)

    history = reinforce([good, bad], plan, Options(embedder=""), tmp_path, print)

    assert gain(tiny, tmp_path, good).sum() > 1 and gain(tiny, tmp_path, bad).sum() < -1
    assert history[0]["kl"] == pytest.approx(0, abs=1e-4) and abs(history[-1]["kl"]) > 0.01
    assert history[-1]["value_loss"] < history[0]["value_loss"]


def test_a_good_explanation_of_a_bad_fix_is_rewarded_on_its_own_tokens(tiny, tmp_path):
    mixed = sample("while 1: 0\n", "It subtracts.", passed=0)
    # The verified reply is too long to train on, so it is only the model to be like.
    model = sample(ADD, "It subtracts.", task="x y " * 9000)
    plan = Plan(model=str(tiny), batch=1, learning_rate=1e-3, lora=8, steps=2)

    reinforce([model, mixed], plan, Options(embedder=str(tiny), separate=True), tmp_path, print)

    policy = Policy(str(tiny))
    answer = policy.example(mixed.prompt, mixed.reply).answer
    explained, moved = explanation_tokens(policy, answer), gain(tiny, tmp_path, mixed)
    assert policy.text(answer[:explained]) == "It subtracts.\n```"
    assert moved[:explained].mean() > 0.05 and moved[explained:].mean() < -0.05


def test_ending_an_explanation_early_does_not_escape_its_penalty(
    tiny, float32, tmp_path, monkeypatch
):
    whole, early = sample(ADD, "It subtracts. It should add."), sample(ADD, "It subtracts.")
    rewards = {whole: Reward(0, -2), early: Reward(0, -5)}
    monkeypatch.setattr(Scorer, "reward", lambda _, sample: rewards[sample])
    plan = Plan(model=str(tiny), batch=1, learning_rate=1e-3, lora=8, steps=2)

    reinforce([whole, early], plan, Options(embedder=str(tiny)), tmp_path, print)

    policy = Policy(str(tiny))
    answers = [policy.example(each.prompt, each.reply).answer for each in (whole, early)]
    fork = next(at for at, (a, b) in enumerate(zip(*answers, strict=False)) if a != b)
    assert gain(tiny, tmp_path, whole)[fork] > gain(tiny, tmp_path, early)[fork]


def test_a_seed_gives_the_same_weights_again_and_another_seed_others(tiny, tmp_path):
    def trained(name, seed):
        plan = Plan(model=str(tiny), batch=1, learning_rate=1e-2, lora=4, steps=1, seed=seed)
        fine_tune([GOOD], plan, tmp_path / name, print)
        return likelihoods(tmp_path / name, GOOD)

    first = trained("first", 1)

    torch.testing.assert_close(trained("again", 1), first)
    assert not torch.allclose(trained("other", 2), first)


def test_the_loss_stops_pushing_past_the_clip():
    now = torch.tensor([0.0, 0.5, 0.5, -0.5], requires_grad=True)

    clipped_loss(now, torch.zeros(4), torch.tensor([1.0, 1, -1, -1])).backward()

    assert now.grad.tolist() == pytest.approx([-1, 0, 1.6487, 0], abs=1e-4)


def test_a_real_embedder_tells_a_paraphrase_from_another_subject():
    similarity = Embedder(EMBEDDER)
    references = ["The function subtracts the numbers instead of adding them."]

    assert similarity("It does a subtraction where it should add.", references) > 0.6
    assert similarity("Bananas grow in warm places.", references) < 0.2


@pytest.mark.parametrize("stage", ["sft", "rl"])
def test_interrupted_training_resumes_to_the_same_weights(tiny, tmp_path, stage):
    samples = [GOOD, BAD, sample(ADD), sample(ADD, task="Sum.")]
    plan = Plan(model=str(tiny), batch=1, learning_rate=1e-3, lora=4, steps=4)

    def train(name, say, plan=plan):
        if stage == "sft":
            return fine_tune(samples, plan, tmp_path / name, say)
        return reinforce(
            samples, plan, Options(embedder=str(tiny), updates=2), tmp_path / name, say
        )

    def interrupt(message):
        if message.startswith("Step 3"):
            raise KeyboardInterrupt

    train("whole", print)
    with pytest.raises(KeyboardInterrupt):
        train("broken", interrupt)
    with pytest.raises(SelfdebugError, match="holds training with batch 1, not 2"):
        train("broken", print, replace(plan, batch=2))
    shutil.copytree(tmp_path / "broken", tmp_path / "damaged")
    (tmp_path / "damaged/checkpoint.pt").write_bytes(b"PK")
    with pytest.raises(SelfdebugError, match="is damaged"):
        train("damaged", print)
    train("broken", (said := []).append)

    assert said[0].startswith("Resuming after step") and not any("Step 1 " in s for s in said)
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken")]
    torch.testing.assert_close(*weights, atol=1e-6, rtol=0)


def test_training_refuses_a_folder_in_use_and_a_model_that_is_none(learn, tiny, tmp_path):
    tiny = shutil.copytree(tiny, tmp_path / "tiny")
    write_samples(tmp_path, [GOOD], 0)

    with pytest.raises(SelfdebugError, match="holds other files"):
        learn("sft", tmp_path, "--model", tiny, "--out", tiny)
    with pytest.raises(SelfdebugError, match="cannot load the model"):
        learn("sft", tmp_path, "--model", tmp_path, "--out", tmp_path / "out")
    learn("sft", tmp_path, "--model", tiny, "--out", tmp_path / "out", "--steps", 1)
    (tiny / "model.safetensors").touch()
    with pytest.raises(SelfdebugError, match="model_written"):
        learn("sft", tmp_path, "--model", tiny, "--out", tmp_path / "out", "--steps", 1)


def test_the_commands_go_from_seeded_bugs_to_a_model_that_fixes_them(
    learn, tiny, tasks_file, tmp_path
):
    train, test, sft, rl = (tmp_path / name for name in ("train", "test", "sft", "rl"))
    # The same tasks on both sides: a model this small can only learn by heart.
    for folder, share in ((train, 0), (test, 1)):
        flags = ["--out", folder, "--seed-bugs", 1, "--test-share", share]
        learn("collect", "mbpp", "--data", tasks_file, *flags)
    short = ["--reply-tokens", 80, "--embedder", tiny]

    flags = ["--lora", 0, "--steps", 140, "--learning-rate", 6e-3]
    learn("sft", train, "--model", tiny, "--out", sft, *flags)
    flags = ["--steps", 2, "--rollouts", 3, "--updates", 1, *short]
    steps = learn("rl", train, "--model", sft, "--out", rl, *flags)["steps"]
    flags = ["--local", "--stored", "--samples", 1, "--debug-rounds", 1, "--temperature", 0, *short]
    figures = learn("eval", test, tiny, sft, rl, *flags)["figures"]

    success = [f["estimate"]["value"] for f in figures if f["measure"] == "fixed"]
    assert success == [0, 1, 1] * 2
    assert all(step["fixed"] > 0 for step in steps) and any(s["value_loss"] for s in steps)


@pytest.mark.extended
def test_a_model_trained_on_the_bots_runs_is_served_and_repairs_the_repo(
    learn, repair, selfdebug, model, stats, tmp_path
):
    model.will_reply(FIX)
    repair(stats)
    learn("export", "--out", tmp_path / "data", "--test-share", 0)
    texts = [m.content for each in read_samples(tmp_path / "data", "train") for m in each.messages]
    base, tuned = make_model(tmp_path / "base", texts), tmp_path / "tuned"
    flags = ["--lora", 0, "--steps", 120, "--learning-rate", 6e-3]
    learn("sft", tmp_path / "data", "--model", base, "--out", tuned, *flags)

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", tuned]
    server = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)])
    try:
        deadline = time.monotonic() + 300
        while not answers(f"http://127.0.0.1:{port}/health"):
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        done = selfdebug.fix(
            stats, "--json", "--model", tuned, "--base-url", f"http://127.0.0.1:{port}/v1"
        )
    finally:
        server.kill()
        server.wait()

    record = json.loads(done.stdout)
    assert (record["outcome"], record["model"]) == ("fixed", str(tuned)), record["rounds"]


WITH_TOOLS = (
    "{% for t in tools or [] %}{{ t.function.name }}\n{% endfor %}"
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}({{ c.function.arguments.command }})"
    "{% endfor %}</s>\n{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


@pytest.mark.parametrize("template", [WITH_TOOLS, None], ids=["tools", "plain text"])
@pytest.mark.parametrize("length", [1, 60], ids=["short", "checkpointed"])
def test_each_of_an_agents_turns_carries_loss_and_nothing_else(
    tiny, float32, tmp_path, template, length
):
    folder = shutil.copytree(tiny, tmp_path / "model")
    if template:
        (folder / "chat_template.jinja").write_text(template)
    turns = [Message("system", "Fix it."), Message("user", "The task.")]
    for n in range(3):
        shell = ToolCall(str(n), "shell", json.dumps({"command": f"step{n}"}))
        output = Message("tool", "Its output. " * length, tool_call_id=str(n))
        turns += [Message("assistant", f"Try {n}.", (shell,)), output]
    tools = (Tool("shell", "Runs.", {"properties": {"command": {}}, "required": ["command"]}),)
    agent = Sample(messages=tuple(turns[:-1]), tools=tools, earlier_turns=(2, 4))
    plan = Plan(model=str(folder), batch=1, learning_rate=1e-3, lora=4, steps=1)

    history = fine_tune([agent], plan, tmp_path / "out", print)

    policy = Policy(str(folder))
    [example] = policy.examples(agent)
    labels = [-100 if at in example.given else token for at, token in enumerate(example.answer)]
    learnt = policy.text(tuple(token for token in labels if token >= 0))
    assert re.findall(r"Try \d|step\d|output|task|assistant", learnt) == [
        text for n in range(3) for text in (f"Try {n}", f"step{n}")
    ]
    assert sum(token in policy.ends for token in labels) == 3
    loss = policy.model(
        torch.tensor([example.prompt + example.answer], device=policy.device),
        labels=torch.tensor([[-100] * len(example.prompt) + labels], device=policy.device),
    ).loss
    assert history[0]["loss"] == pytest.approx(loss.item(), abs=1e-4)
