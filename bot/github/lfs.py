"""Downloads a checkout's Git LFS content from its own repo, to where `git lfs fetch` puts it."""

import hashlib
from pathlib import Path

from selfdebug.bot.errors import GitHubError
from selfdebug.bot.git import lfs_object, lfs_pointer
from selfdebug.bot.github.client import SILENCE_SECONDS, download
from selfdebug.bot.github.errors import one_line
from selfdebug.bot.github.remote import Remote

MAX_BYTES = 1 << 30
_BATCH = 100
_JSON = "application/vnd.git-lfs+json"


def fetch_lfs(remote: Remote) -> tuple[str, ...]:
    """Only where CI does too, as GitHub bills for it. Returns a note if some is missing."""
    git = remote.git
    if not git.maybe("grep", "-lE", r"lfs: *.?true|git[ -]lfs", "--", ".github"):
        return ()
    paths = git.entries("ls-files", "-z")
    sizes = dict(filter(None, (lfs_pointer(git.folder / path) for path in paths)))
    if sum(sizes.values()) > MAX_BYTES:
        return (f"The Git LFS files are left out, as they are over {MAX_BYTES >> 30} GiB.",)
    try:
        for start in range(0, len(sizes), _BATCH):
            _fetch(remote, dict(list(sizes.items())[start : start + _BATCH]))
    except (OSError, GitHubError, ValueError, LookupError, TypeError) as error:
        return (f"Some Git LFS files could not be fetched ({one_line(str(error))}).",)
    return ()


def _fetch(remote: Remote, sizes: dict[str, int]) -> None:
    import requests

    objects = [{"oid": oid, "size": size} for oid, size in sizes.items()]
    # Never the server that the repo's own .lfsconfig names, which would get the token.
    reply = requests.post(
        f"{remote.url}/info/lfs/objects/batch",
        json={"operation": "download", "objects": objects},
        headers={"Accept": _JSON, "Content-Type": _JSON},
        auth=("x-access-token", token) if (token := remote.client.token()) else lambda plain: plain,
        allow_redirects=False,
        timeout=SILENCE_SECONDS,
    )
    if reply.status_code != 200:
        raise GitHubError(f"GitHub answered {reply.status_code}")
    answers = reply.json()["objects"]
    links = {each["oid"]: each.get("actions", {}).get("download") for each in answers}
    for oid, size in sizes.items():
        if link := links.get(oid):
            target = lfs_object(remote.git.folder / ".git", oid)
            target.parent.mkdir(parents=True, exist_ok=True)
            download(link["href"], link.get("header", {}), target, size)
            if _digest(target) != oid:
                target.unlink()
                raise GitHubError("one has other content than its pointer says")
    if not all(map(links.get, sizes)):
        raise GitHubError("GitHub does not have them")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
