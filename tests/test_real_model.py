"""Whole rounds against a real model server. A model this small seldom fixes anything."""

import json
import os
import socket
import subprocess
import time
from dataclasses import asdict
from pathlib import Path

import pytest

from selfdebug.bot.records.store import from_json
from tests.support.shared import PROJECT
from tests.support.waiting import answers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAMS = Path(
    os.environ.get("SELFDEBUG_TEST_MODEL_ENV") or PROJECT / ".cache/model-server", "bin"
)
COUNT_TOKENS = """
import json, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
def count(messages, reply):
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return [len(tokenizer(text, add_special_tokens=False).input_ids) for text in (prompt, reply)]
print(json.dumps([count(call["prompt"], call["reply"]) for call in json.load(sys.stdin)]))
"""


@pytest.fixture
def server_url(tmp_path):
    if not (PROGRAMS / "transformers").exists():
        pytest.skip("no model server is installed; .ci/run installs one")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = tmp_path / "server.log"
    command = [
        PROGRAMS / "transformers",
        "serve",
        MODEL,
        "--dtype=float32",  # Most CPUs only emulate the model's own bfloat16.
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    env = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, env=env)
    try:
        deadline = time.monotonic() + 900
        while not answers(f"http://127.0.0.1:{port}/health"):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.mark.slow
def test_a_real_model_is_driven_through_whole_rounds(selfdebug, stats, server_url):
    (stats / ".github").mkdir()
    (stats / ".github/selfdebug.yml").write_text("rounds: 2\nreply_tokens: 100\n")

    record = selfdebug.record(stats, "--model", MODEL, "--base-url", server_url)

    assert record["reason"] in ("proven", "rounds", "declined", "test_outdated"), record["message"]
    assert all(past["verdict"] != "interrupted" for past in record["rounds"])
    calls = [asdict(call) for call in from_json(json.dumps(record).encode(), "it").exchanges]
    counter = [PROGRAMS / "python", "-c", COUNT_TOKENS, MODEL]
    counts = json.loads(subprocess.check_output(counter, input=json.dumps(calls).encode()))
    assert calls and not record["usage"]["estimated"] and record["usage"]["dollars"] is None
    assert record["usage"]["prompt_tokens"] == sum(prompt for prompt, _ in counts)
    # Text does not always split into the tokens that were sampled, and the end mark is one more.
    replies = sum(reply for _, reply in counts)
    assert record["usage"]["completion_tokens"] == pytest.approx(replies, rel=0.1, abs=4)
