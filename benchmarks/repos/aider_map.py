"""Run by aider's own Python: prints its repo maps of the current folder, for a failure."""

import json
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

from aider.io import InputOutput
from aider.repomap import RepoMap

request = json.load(sys.stdin)
# Both sides count tokens alike.
model = SimpleNamespace(token_count=runpy.run_path(sys.argv[1])["estimate_tokens"])
mapper = RepoMap(root=str(Path.cwd()), main_model=model, io=InputOutput(False, True))
files = [str(Path(path).absolute()) for path in request["paths"]]
named = {path for path in request["paths"] if path in request["failure"]}
words = set(re.findall(r"\w+", request["failure"]))
maps = [mapper.get_ranked_tags_map([], files, n, named, words, True) for n in request["budgets"]]
print("\n" + json.dumps([text or "" for text in maps]))
