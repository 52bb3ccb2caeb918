"""Makes the docs' tables from the results."""

import math
from statistics import median

from benchmarks.repos.plot import plot

BEGIN, END = "<!-- results -->\n", "<!-- end of results -->\n"
BUDGETS = ("2000", "4000", "8000")


def is_done(case, part):
    return part in case and "error" not in case[part]


def having(results, *parts):
    cases = results["cases"].values()
    return [[case[p] for p in parts] for case in cases if all(is_done(case, p) for p in parts)]


def share(flags):
    flags = [bool(flag) for flag in flags]
    return f"{sum(flags):,} of {len(flags):,} ({sum(flags) / len(flags):.0%})" if flags else "none"


def percentile(values, fraction):
    return sorted(values)[max(0, math.ceil(fraction * len(values)) - 1)]


def speed_ups(results, brief=False):
    """By rival: how many times faster we are, once a candidate or a case."""
    trials = [(p, t) for p, r in having(results, "plain", "reject") for t in r["trials"]]
    trials = [(plain, trial) for plain, trial in trials if trial["brief"] == brief]
    cleared = [c for [c] in having(results, "clear") if c["testmon"]]
    return {
        "container": [(p["open"] + p["suite"]) / t["seconds"] for p, t in trials],
        "exec": [p["exec"] / t["seconds"] for p, t in trials],
        "testmon": [c["testmon"] / c["first"] for c in cleared],
    }


def _speed(results):
    ratios = speed_ups(results)
    trials = [t for _, r in having(results, "plain", "reject") for t in r["trials"]]
    for key, measure, target in [
        ("container", "Rejecting a candidate, against a new container and the whole suite", 200),
        ("exec", "The same, against `docker exec` of pytest on the failing test", 50),
        ("testmon", "Clearing the real fix, against pytest-testmon", 3),
    ]:
        if found := ratios[key]:
            spread = f"the slowest tenth begins at {percentile(found, 0.1):.1f}; n = {len(found)}"
            yield measure, f"median {median(found):.1f} times faster; {spread}", f"{target} times"
    if (brief := speed_ups(results, brief=True))["exec"]:
        figure = " and ".join(f"{median(brief[key]):.1f}" for key in ("container", "exec"))
        measure = "Rejecting with no traceback, as the search does, against the same two"
        yield measure, f"median {figure} times faster", "200 and 50 times"
    if trials:
        times = [1000 * trial["seconds"] for trial in trials]
        figure = f"median {median(times):.0f} ms, 90th percentile {percentile(times, 0.9):.0f} ms"
        fell = share(trial["way"] != "swapped" for trial in trials)
        yield "One rejection", f"{figure}; {fell} fell back", ""
    if again := [c["testmon"] / c["seconds"] for [c] in having(results, "clear") if c["testmon"]]:
        measure = "Clearing a third time, with those tests collected, against the same testmon run"
        yield measure, f"median {median(again):.1f} times faster", "3 times"
    if start := results.get("start"):
        yield "`selfdebug --help`", f"{start['help'] / start['python']:.1f} Python starts", "10"
    if scale := results.get("scale"):
        small, large = scale["small"], scale["large"]
        time, memory = (large[key] / small[key] for key in ("seconds", "megabytes"))
        figure = f"{time:.1f} times the time, {memory:.1f} the memory: {large['megabytes']:.0f} MB"
        yield f"A repo of {large['tests']:,} tests against {small['tests']}", figure, "10; 300 MB"


def _soundness(results):
    if tried := [m for [case] in having(results, "verdicts") for m in case]:
        killed = sum(m["killed"] for m in tried)
        equal = share(not m["differ"] for m in tried)
        yield "Mutants with equal warm and cold verdicts", f"{equal}; tests fail on {killed}", "all"
        yield "Mutants that fell back", share(m["way"] != "swapped" for m in tried), "20% at most"
    if tried := [m for [case] in having(results, "missed") for m in case]:
        narrowed = sum(bool(m["left_out"]) for m in tried)
        figure = f"{share(m['missed'] for m in tried)}; tests were left out for {narrowed}"
        yield "Mutants that break a test which was not selected", figure, "none"
    if ranks := [case["rank"] or math.inf for [case] in having(results, "recall")]:
        yield "The fault ranks first", share(rank == 1 for rank in ranks), "60%"
        yield "The fault is in the top five", share(rank <= 5 for rank in ranks), "85%"
    for part, holds, measure, target in [
        ("culprit", lambda c: c["named"], "The culprit is named among 30 other commits", "all"),
        ("culprit", lambda c: c["narrowed"], "Only its harmful hunks are blamed", ""),
        ("feedback", lambda c: not c["shortfalls"], "The real fix is proven in round 2", "all"),
        ("unconfigured", lambda c: c["reproduced"], "The failure reproduces with no config", ""),
        ("search", lambda c: c["same_effect"], "The search has the real fix's effect", "15%"),
    ]:
        if cases := having(results, part):
            yield measure, share(holds(case) for [case] in cases), target
    if patches := [case for [case] in having(results, "search") if case["patch"]]:
        unlabelled = sum(case["same_effect"] is None for case in patches)
        figure = share(case["same_effect"] for case in patches)
        figure += f"; {unlabelled} not labelled" if unlabelled else ""
        yield "Its patches that do (model-labelled)", figure, "two of three"


def _recall(results):
    for part, key, name in [
        ("recall", "in_prompt", "selfdebug's evidence in the first prompt (target: 90% at 8,000)"),
        ("recall", "traceback", "The whole functions of the traceback"),
        ("aider", "lines", "aider's repo map"),
        ("aider", "named", "aider's repo map, if naming one faulty function is enough"),
    ]:
        if cases := having(results, part):
            yield name, *(share(case[key][tokens] for [case] in cases) for tokens in BUDGETS)


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def tables(results):
    cases = results["cases"]
    rivals = f", with {', '.join(results['rivals'])}" if results["rivals"] else ""
    errors = [f"{name} ({p})" for name, case in cases.items() for p in case if not is_done(case, p)]
    parts = [
        f"{len(cases)} cases on {results['hardware']}{rivals}.\n",
        table(["Measure", "Result", "Target"], [*_speed(results), *_soundness(results)]),
        table(["Holds every changed line", "2,000 tokens", "4,000", "8,000"], recall)
        if (recall := list(_recall(results)))
        else "",
        f"Left out after an error: {', '.join(errors)}.\n" if errors else "",
    ]
    return "\n".join(filter(None, parts))


def _patches(results):
    labels = {True: "same effect", False: "another effect", None: "not labelled"}
    yield "# The search's patches\n\nChanged lines only. Verdicts are model-labelled.\n"
    for name, case in results["cases"].items():
        if is_done(case, "search") and (found := case["search"])["patch"]:
            label = "identical" if found["identical"] else labels[found["same_effect"]]
            yield f"## {name}: {label}\n"
            yield f"````diff\n{found['patch']}\n````\n"


def write(results, docs):
    page = docs / "benchmarks.md"
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    body = tables(results)
    if all(speed_ups(results).values()):
        (docs / "benchmarks.svg").write_text(plot(speed_ups(results)), "utf-8")
        body += "\n![How many times faster selfdebug is than each rival](benchmarks.svg)\n"
    if having(results, "search"):
        link = "../benchmarks/repos/search-patches.md"
        (docs / link).parent.mkdir(parents=True, exist_ok=True)
        (docs / link).write_text("\n".join(_patches(results)), "utf-8")
        body += f"\n[The search's patches]({link}) are listed, each with its label.\n"
    page.write_text(before + BEGIN + body + END + rest.partition(END)[2], "utf-8")
