"""An App's webhook: signed deliveries, and the log of them."""

import hmac
import http.client
import json
import secrets
import threading
import uuid
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import urlencode, urlsplit

from tests.support.github import shapes
from tests.support.github.clock import stamp

PATIENCE_SECONDS = 60
"""GitHub's is 10, which a loaded test machine may miss."""


def signed_headers(secret, event, body, guid=None, content_type="application/json"):
    return {
        "Content-Type": content_type,
        "User-Agent": "GitHub-Hookshot/standin",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": guid or str(uuid.uuid4()),
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
    }


@dataclass
class HookDelivery:
    id: int
    guid: str
    event: str
    payload: dict = field(repr=False)
    delivered_at: datetime
    redelivery: bool
    status: int = 0
    """0 if nothing answered."""
    text: str = ""

    def json(self):
        return json.loads(self.text)

    def shape(self):
        failure = f"Invalid HTTP Response: {self.status}" if self.status else "failed to connect"
        return {
            "id": self.id,
            "guid": self.guid,
            "delivered_at": stamp(self.delivered_at),
            "redelivery": self.redelivery,
            "duration": 0.01,
            "status": "OK" if 200 <= self.status < 300 else failure,
            "status_code": self.status,
            "event": self.event,
            "action": self.payload.get("action"),
            "installation_id": self.payload.get("installation", {}).get("id"),
            "repository_id": self.payload.get("repository", {}).get("id"),
        }


class Hook:
    def __init__(self, app):
        self.app = app
        self.url = ""
        self.secret = secrets.token_hex(20)
        self.form_encoded = False
        self.deliveries = []
        """Finished attempts, oldest first."""

    def addressed(self, payload):
        """The payload as an App gets it: with the installation that covers its repo."""
        repo = self.app.github.repos.get(payload.get("repository", {}).get("full_name", "").lower())
        if "installation" in payload or repo is None:
            return payload
        installation = self.app.installation_of(repo)
        assert installation, f"the App is not installed on {repo.full_name}"
        return payload | {"installation": shapes.ids(installation.id)}

    def deliver(self, event, guid=None, *, redelivery=False):
        name, payload = event
        github = self.app.github
        # Real ones are past what a float holds exactly.
        number = 2**61 + github.new_id()
        guid, payload = guid or str(uuid.uuid4()), self.addressed(payload)
        delivery = HookDelivery(number, guid, name, payload, github.clock.now(), redelivery)
        if self.url:
            self._send(delivery)
        self.deliveries.append(delivery)
        return delivery

    def redeliver(self, delivery):
        return self.deliver((delivery.event, delivery.payload), delivery.guid, redelivery=True)

    def redeliver_soon(self, delivery):
        threading.Thread(target=self.redeliver, args=[delivery], daemon=True).start()

    def _send(self, delivery):
        body, kind = json.dumps(delivery.payload), "application/json"
        if self.form_encoded:
            body, kind = urlencode({"payload": body}), "application/x-www-form-urlencoded"
        headers = signed_headers(self.secret, delivery.event, body.encode(), delivery.guid, kind)
        address = urlsplit(self.url)
        assert address.hostname in ("127.0.0.1", "localhost"), "the stand-in stays on loopback"
        connection = http.client.HTTPConnection(address.netloc, timeout=PATIENCE_SECONDS)
        try:
            connection.request("POST", address.path, body.encode(), headers)
            reply = connection.getresponse()
            delivery.text, delivery.status = reply.read().decode(), reply.status
        except (OSError, http.client.HTTPException):
            pass
        finally:
            connection.close()
