"""A flood of deliveries at a real `serve` on loopback, while its worker repairs repos.

Usage: python -m benchmarks.deliveries [--count N] [--rate N] [--postgres | --database-url URL]

The flood is open loop: each delivery has its own time and connection, and its wait counts from
that time. Every fifth also goes to a bare Flask route under the same gunicorn settings. GitHub and
the model are stand-ins. It needs Docker, and an empty database.

A worker that keeps up leaves no backlog to time. So once the flood is admitted, more jobs of its
kinds are stored at once, and timed until each is in the engine's queue, refused or replaced.
"""

import argparse
import gc
import json
import multiprocessing
import os
import random
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import flask
from sqlalchemy import func, select

from selfdebug.bot.server.database.tables import NEW, UNCHECKED_COMMANDS, jobs
from selfdebug.bot.server.jobs.inbox import NewJob, new_job_id
from selfdebug.bot.server.wsgi import listen, lower_priority, run_server
from tests.support.github import StandIn
from tests.support.github.hooks import signed_headers
from tests.support.images import base_image
from tests.support.model import ScriptedModel
from tests.support.postgres import Postgres, find_programs
from tests.support.red_ci import failing
from tests.support.server import Deployment, free_port
from tests.support.sweeps import ADD, FIX_ADD

MIN_ADMITTED = 200
"""Jobs a second."""
BACKLOG = 2000
MAX_RATIO = 20
MAX_SECONDS = 5
"""Half of what GitHub waits."""
MAX_GROWTH = 1.1
BARE_EVERY = 5
"""More would take CPU from the server, and slow the bare route itself."""
PATIENCE_SECONDS = 60
DRAIN_SECONDS = 10
TEST = """
import unittest
from calc import add

class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""


@dataclass(frozen=True)
class Answer:
    happening: int
    seconds: float
    status: int
    job: str


def serve_bare(port: int) -> None:
    os.setsid()  # As `serve` has a session of its own: Linux shares the CPU among sessions.
    app = flask.Flask(__name__)
    app.post("/webhook")(lambda: ({"bytes": len(flask.request.get_data())}, 202))
    run_server(lambda: app, listen("127.0.0.1", port))


def event_for(number: int, templates: list) -> tuple[str, dict]:
    event, payload = templates[number % len(templates)]
    if event == "workflow_run":
        # Of another workflow, or it would replace the repair.
        payload[event] |= {"id": number, "workflow_id": 1, "head_sha": f"{number:040x}"}
    else:
        payload["comment"]["id"] = number
    return event, payload


def requests_for(count: int, templates: list, secret: str) -> list[tuple[int, bytes]]:
    """Every fifth repeats a recent happening: under its guid, or as often under a new one."""
    chance, made = random.Random(0), []
    for index in range(count):
        repeats = index % 5 == 4
        number = chance.choice(made[-40:])[0] if repeats else index + 1
        event, payload = event_for(number, templates)
        body = json.dumps(payload).encode()
        headers = signed_headers(secret, event, body, None if index % 10 == 9 else f"g-{number}")
        headers |= {"Host": "127.0.0.1", "Content-Length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        made.append((number, f"POST /webhook HTTP/1.1\r\n{head}\r\n".encode() + body))
    return made


class Sender:
    """Bare sockets, as asyncio's streams would take a fifth of the two cores from the server."""

    def __init__(self) -> None:
        self.answers = defaultdict(list)
        self.open = selectors.DefaultSelector()

    def post(self, port: int, happening: int, request: bytes, due: float) -> None:
        connection = socket.socket()
        # It holds a whole request, so that only a full listen queue can delay the next.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 17)
        connection.connect(("127.0.0.1", port))
        connection.sendall(request)
        self.open.register(connection, selectors.EVENT_READ, (port, happening, due, bytearray()))

    def listen(self, seconds: float) -> None:
        for key, _ in self.open.select(seconds):
            with suppress(OSError):
                if part := key.fileobj.recv(4096):
                    key.data[-1].extend(part)
                    if not part.endswith(b"}\n"):
                        continue
            self.close(key)

    def close(self, key: selectors.SelectorKey) -> None:
        port, happening, due, received = key.data
        status, reply = 0, {}
        with suppress(ValueError):
            status, reply = int(received[9:12]), json.loads(received.partition(b"\r\n\r\n")[2])
        seconds = time.monotonic() - due
        self.answers[port].append(Answer(happening, seconds, status, reply.get("job", "")))
        self.open.unregister(key.fileobj).fileobj.close()


def flood(ports: list[int], rate: float, *recipe) -> tuple[datetime, list[list[Answer]]]:
    """In a process of its own, where the stand-ins cannot delay it."""
    requests = requests_for(*recipe)
    os.setsid()
    gc.disable()
    sender, began, start = Sender(), datetime.now(UTC), time.monotonic()
    for index, request in enumerate(requests):
        for turn, port in enumerate(ports if index % BARE_EVERY == 0 else ports[:1]):
            due = start + (index + turn / 2) / rate
            sender.listen(0)
            while (left := due - time.monotonic()) > 0:
                sender.listen(left)
            sender.post(port, *request, due)
    while sender.open.get_map() and time.monotonic() < due + PATIENCE_SECONDS:
        sender.listen(1)
    for key in list(sender.open.get_map().values()):
        sender.close(key)
    return began, [sender.answers[port] for port in ports]


def web_megabytes(server: int) -> float:
    listed = subprocess.check_output(["ps", "-eww", "-o", "ppid=,rss=,args="], text=True)
    rows = (line.split(None, 2) for line in listed.splitlines())
    return sum(int(r[1]) for r in rows if int(r[0]) == server and " serve " in r[2]) / 1024


def start_repairs(site: Deployment, repos: int) -> list:
    """Queues a real red run for each of so many repos, and gives events to model the flood on."""
    config = f"image: {base_image()}\nsetup: []\ntest: python3 -m unittest\n"
    files = {"calc.py": ADD, "test_calc.py": TEST, ".github/selfdebug.yml": config}
    reds, comments = [], []
    for number in range(repos):
        repo = site.github.create_repo(f"acme/calc{number}", files)
        reds.append(repo.fail_ci(failing("test_calc.py::Sums::test_add")))
        comments.append(repo.comment(repo.open_issue().number, "/selfdebug", author="passer-by"))
    for red in reds:
        assert site.deliver(red).status == 202
    site.wait_for(lambda: site.rows("runs"))
    return [(name, site.app.hook.addressed(payload)) for name, payload in reds + comments]


def percentile(answers: list[Answer], share: float) -> float:
    return sorted(answer.seconds for answer in answers)[round(share * (len(answers) - 1))]


def repairing_share(repairs: list, began: datetime, seconds: float) -> float:
    """Of the flood's time, how much had a repair under way."""
    spans = [(j.started, j.finished or datetime.now(UTC)) for j in repairs if j.started]
    moments = [began.timestamp() + seconds * step / 100 for step in range(100)]
    return sum(any(a.timestamp() <= m <= b.timestamp() for a, b in spans) for m in moments) / 100


def backlog(site: Deployment) -> int:
    """The stored jobs that no worker has put into the engine's queue yet."""
    early = jobs.c.workflow.in_((NEW, *UNCHECKED_COMMANDS))
    waiting = select(func.count()).where(early, jobs.c.state == "queued")
    with site.database.read() as connection:
        return connection.scalar(waiting)


def drain(site: Deployment) -> tuple[int, float]:
    """How many jobs are left at the end, and the seconds until then."""
    began = time.monotonic()
    while (left := backlog(site)) and time.monotonic() - began < DRAIN_SECONDS:
        time.sleep(0.1)
    return left, time.monotonic() - began


def report_backlog(site: Deployment) -> None:
    at_first, (left, seconds) = backlog(site), drain(site)
    print(f"Not yet enqueued: {at_first} after the flood, and {left} another {seconds:.1f} s on")


def report_admission(site: Deployment, templates: list, count: int) -> bool:
    numbers = range(count + 1, count + 1 + BACKLOG)
    new = (NewJob.of(f"g-{number}", *event_for(number, templates)) for number in numbers)
    rows = [{"id": new_job_id(), **vars(job)} for job in new]
    with site.database.write() as connection:
        connection.execute(jobs.insert(), rows)
    at_first, (left, seconds) = backlog(site), drain(site)
    rate = (at_first - left) / seconds
    print(f"Admission: {rate:.0f} jobs a second ({at_first - left} in {seconds:.1f} s)")
    return rate >= MIN_ADMITTED


def report(site: Deployment, repairs: set[str], answers, bare, memory, busy: float) -> bool:
    stored = {job.id for job in site.rows("jobs")} - repairs
    happenings = {answer.happening for answer in answers}
    lost = sum(answer.status != 202 or answer.job not in stored for answer in answers)
    told = {(answer.happening, answer.job) for answer in answers if answer.job}
    lost += len(told) - len({job for _, job in told})
    doubled = max(len(stored), len(told), len(happenings)) - len(happenings)
    pulls = [len(repo.pulls) for repo in site.github.repos.values()]
    ratio = percentile(answers, 0.99) / percentile(bare, 0.99)
    # By a quarter of the way, the threads and connections exist.
    growth = memory[-1] / memory[len(memory) // 4]
    print(f"{len(answers)} deliveries of {len(happenings)} happenings: {len(stored)} jobs")
    print(f"Lost: {lost}; doubled: {doubled}")
    print(f"A repair was running {busy:.0%} of the time; {sum(pulls)} pull requests so far")
    for name, each in (("selfdebug", answers), ("bare Flask", bare)):
        median, high, most = (1000 * percentile(each, share) for share in (0.5, 0.99, 1))
        print(f"{name}: median {median:.1f} ms, 99th {high:.1f} ms, slowest {most:.0f} ms")
    print(f"Ratio at the 99th percentile: {ratio:.1f}")
    shown = " ".join(f"{memory[step * (len(memory) - 1) // 10]:.0f}" for step in range(11))
    print(f"The web process over time, in MB: {shown}; last to first quarter: {growth:.2f}")
    whole = not (lost or doubled) and max(pulls) == 1 and all(a.status == 202 for a in bare)
    quick = ratio <= MAX_RATIO and percentile(answers, 1) <= MAX_SECONDS
    return whole and quick and growth <= MAX_GROWTH and busy >= 0.9


def measure(site: Deployment, model: ScriptedModel, count: int, rate: float) -> bool:
    spawning, ports = multiprocessing.get_context("spawn"), [site.port, free_port()]
    bare_server = spawning.Process(target=serve_bare, args=ports[1:], daemon=True)
    bare_server.start()
    with ProcessPoolExecutor(1, spawning) as sender:
        sender.submit(free_port)  # Its imports must not fall in the repairs' time.
        server = site.serve()
        if not site.settings.on_sqlite:
            lower_priority(site.worker().pid)
        repos = 10 + int(count / rate)
        model.will_reply(*[FIX_ADD] * repos * 2)
        templates = start_repairs(site, repos)
        repairs = {job.id for job in site.rows("jobs")}
        sending = sender.submit(flood, ports, rate, count, templates, site.app.hook.secret)
        memory = []
        while not sending.done():
            memory.append(web_megabytes(server.pid))
            time.sleep(1)
        began, (answers, bare) = sending.result()
    bare_server.terminate()
    report_backlog(site)
    rows = [job for job in site.rows("jobs") if job.id in repairs]
    met = report(site, repairs, answers, bare, memory, repairing_share(rows, began, count / rate))
    return report_admission(site, templates, count) and met


def start_postgres(held: ExitStack) -> str:
    programs = find_programs() or sys.exit("PostgreSQL's server is not installed")
    return held.enter_context(Postgres(programs, fsync="on")).new_database()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--rate", type=float, default=200, help="deliveries a second")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--postgres", action="store_true", help="start a temporary PostgreSQL")
    where.add_argument("--database-url", help="by default, a temporary SQLite file")
    options = parser.parse_args()
    print("Building the sandbox's image, unless it is there", file=sys.stderr)
    base_image()
    with (
        ExitStack() as held,
        tempfile.TemporaryDirectory() as folder,
        StandIn(Path(folder, "github")) as github,
        ScriptedModel() as model,
        Deployment(
            github,
            folder,
            SELFDEBUG_DATABASE_URL=start_postgres(held)
            if options.postgres
            else options.database_url,
            SELFDEBUG_IMAGES=base_image(),
            SELFDEBUG_MODEL="scripted",
            OPENAI_BASE_URL=model.url,
            OPENAI_API_KEY=None,
        ) as site,
    ):
        met = measure(site, model, options.count, options.rate)
    print("Every target is met." if met else "A target is missed.")
    sys.exit(not met)


if __name__ == "__main__":
    main()
