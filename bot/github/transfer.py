"""Streams a file that GitHub keeps on a storage host, which must not see the token."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urljoin

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.github.addresses import origin_of
from selfdebug.bot.github.faults import Reply

if TYPE_CHECKING:
    from requests import Response

SILENCE_SECONDS = 30
MAX_SECONDS = 900
MAX_REDIRECTS = 5
_CHUNK_BYTES = 256 * 1024


class TooLarge(GitHubError):
    pass


def download(url: str, credentials: Mapping[str, str], destination: Path, max_bytes: int) -> Reply:
    """One try. A fault on the way is an OSError, and leaves no part of the file behind."""
    import requests

    api = origin_of(url)
    for _ in range(MAX_REDIRECTS):
        with requests.get(
            url,
            headers={"User-Agent": "selfdebug", **credentials},
            auth=lambda request: request,  # Or requests would add a login from ~/.netrc.
            stream=True,
            allow_redirects=False,
            timeout=SILENCE_SECONDS,
        ) as response:
            status = response.status_code
            if status == 200:
                _save(response, destination, max_bytes)
                return Reply(status, {})
            if not response.is_redirect:
                if origin_of(url) != api and status not in (404, 410):
                    # The link lasts a minute, so the remedy is to ask for a new one.
                    raise ConnectionError(f"the storage host answered {status}")
                headers = {name.lower(): value for name, value in response.headers.items()}
                start = next(response.iter_content(_CHUNK_BYTES), b"")
                return Reply(status, headers, start.decode(errors="replace"))
            url = urljoin(url, response.headers["location"])
            # A renamed repo redirects within the API; a 302 is the signed link.
            if status == 302 or origin_of(url) != api:
                credentials = {}
    raise GitHubError("GitHub redirects a download in circles; check GITHUB_API_URL")


def _save(response: "Response", destination: Path, max_bytes: int) -> None:
    too_large = TooLarge(
        f"the log or artifact is larger than {max_bytes / 2**20:.4g} MiB; make the job write less"
    )
    declared = response.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > max_bytes:
        raise too_large
    deadline = time.monotonic() + MAX_SECONDS
    try:
        file = destination.open("wb")
    except OSError as error:
        raise GitHubError(f"cannot write {destination}: {error.strerror}; mend that") from error
    try:
        with file:
            for chunk in response.iter_content(_CHUNK_BYTES):
                if file.tell() + len(chunk) > max_bytes:
                    raise too_large
                if time.monotonic() > deadline:
                    raise GitHubError(f"a download took over {MAX_SECONDS} s; try again later")
                file.write(chunk)
    except BaseException:
        destination.unlink(missing_ok=True)
        raise
