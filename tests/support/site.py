"""An App whose jobs a test runs in its own process."""

import threading
import uuid
from functools import cached_property

from selfdebug.bot.server.github_app.app import load_app
from selfdebug.bot.server.jobs.inbox import Inbox, NewJob
from selfdebug.bot.server.jobs.lease import WorkerContext
from selfdebug.bot.server.jobs.queue import Queue
from selfdebug.bot.server.jobs.worker import AuthorCheck
from tests.support.server import Deployment


class Site(Deployment):
    """Deliveries may go straight into the database, which spares starting a server."""

    @cached_property
    def queue(self):
        return Queue(self.settings, self.database)

    def delivery(self, event, guid=None):
        name, payload = event
        return NewJob.of(guid or str(uuid.uuid4()), name, self.app.hook.addressed(payload))

    def submit(self, event):
        return Inbox(self.database).submit(self.delivery(event)).job_id

    @cached_property
    def author_check(self):
        worker = WorkerContext("worker", self.database, threading.Event())
        return AuthorCheck(worker, self.queue, load_app(self.settings, self.database))

    def admit(self):
        """Queues what has been stored, as a worker would."""
        self.author_check.check_cancels()
        self.author_check.check_commands()
        while self.queue.admit():
            pass

    def job(self, job_id):
        return next(job for job in self.rows("jobs") if job.id == job_id)

    def ended(self, job_id):
        self.wait_for(lambda: self.job(job_id).state == "done")
        return self.job(job_id)
