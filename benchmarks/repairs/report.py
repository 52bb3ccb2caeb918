"""Makes the docs' tables, and the plot of where the time goes."""

from html import escape
from statistics import median

from benchmarks.repairs.timeline import PHASES, first_call, waited
from benchmarks.repos.report import table

BEGIN, END = "<!-- repairs -->\n", "<!-- end of repairs -->\n"
SLOW_SUITE = 20
COLOURS = ("#8c959f", "#bc4c00", "#eaeef2", "#bf8700", "#0969da", "#1a7f37")
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 150, 715, 70, 44


def _measures(results):
    repos, corpus = results["repos"].values(), results["corpus"].values()
    if slow := [each for each in repos if each["plain"]["suite"] >= SLOW_SUITE]:
        shares = sorted(first_call(each["warm"]) / each["plain"]["suite"] for each in slow)
        measure = f"First model call, over one plain run of a suite of {SLOW_SUITE} s or more"
        yield measure, ", ".join(f"{share:.2f}" for share in shares), "0.2"
    if repos:
        ratio = median(waited(each["warm"]) / each["plain"]["work"] for each in repos)
        yield "The repair, less a 30 s model, over what CI runs", f"median {ratio:.1f}", "1.5"
        every, red = (
            median(each["cold"] / sum(each["plain"]["cold"][:jobs]) for each in repos)
            for jobs in (None, 1)
        )
        figure = f"median {red:.1f}; over all the jobs that it proves, {every:.1f}"
        yield "Cold, from clone to pull request, over the red job's cold steps", figure, "2"
    if corpus:
        shares = [waited(each["warm"]) / (3 * each["plain"]["work"] + 3) for each in corpus]
        met = f"{sum(share <= 1 for share in shares)} of {len(shares)} are within it"
        seconds = f"the median repair takes {median(waited(e['warm']) for e in corpus):.1f} s"
        measure = "A corpus repair with no log and an instant model, over 3 plain runs plus 3 s"
        yield measure, f"median {median(shares):.2f}; {met}; {seconds}", "1"
    for name, timeline in results["generated"].items():
        figure = f"{timeline['megabytes']:.0f} MB"
        yield f"Our own peak memory on a generated repo of {name}", figure, "300 MB"


def _repo(name, each):
    plain, warm = each["plain"], each["warm"]
    times = plain["suite"], plain["work"], first_call(warm), waited(warm), sum(plain["cold"])
    counts = f"{warm['tests']:,}", str(len(plain["cold"]))
    return name, *counts, *(f"{seconds:.1f}" for seconds in (*times, each["cold"]))


def tables(results, failed):
    headings = ["Seconds", "Tests", "Jobs", "Suite", "What CI runs", "First call", "Repair"]
    repos = [_repo(name, each) for name, each in results["repos"].items()]
    parts = [
        f"On {results['hardware']}.\n",
        table(["Measure", "Result", "Target"], _measures(results)),
        table([*headings, "CI, cold", "Repair, cold"], repos) if repos else "",
        f"Left out after an error: {', '.join(failed)}.\n" if failed else "",
    ]
    return "\n".join(filter(None, parts))


def plot(results):
    """A bar for each repair, and under it a line as long as CI's own steps."""
    rows = [(n, e["warm"]["phases"], e["plain"]["work"]) for n, e in results["repos"].items()]
    if corpus := results["corpus"].values():
        phases = {p: median(each["warm"]["phases"][p] for each in corpus) for p in PHASES}
        rows.append(("corpus, medians", phases, median(e["plain"]["work"] for e in corpus)))
    scale = (RIGHT - LEFT) / max(max(sum(phases.values()), ci) for _, phases, ci in rows)

    def box(x, y, width, height, colour):
        return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'

    def text(x, y, words):
        return f'<text x="{x:.1f}" y="{y}">{escape(words)}</text>'

    shapes, x = [text(16, 22, "Where a repair's time goes. The black line is CI's own steps.")], 16
    for phase, colour in zip(PHASES, COLOURS, strict=True):
        shapes += [box(x, 36, 12, 12, colour), text(x + 16, 47, phase)]
        x += 36 + 7 * len(phase)
    for number, (name, phases, ci) in enumerate(rows):
        x, y = LEFT, TOP + ROW * number
        for phase, colour in zip(PHASES, COLOURS, strict=True):
            shapes.append(box(x, y, phases[phase] * scale, 20, colour))
            x += phases[phase] * scale
        total = f"{sum(phases.values()):.0f} s"
        shapes += [text(16, y + 15, name), text(x + 6, y + 15, total)]
        shapes.append(box(LEFT, y + 24, ci * scale, 3, "#111"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {TOP + ROW * len(rows)}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


def write(text, results, docs):
    page = docs / "benchmarks.md"
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    (docs / "repairs.svg").write_text(plot(results), "utf-8")
    text += "\n![Where a repair's time goes](repairs.svg)\n"
    page.write_text(before + BEGIN + text + END + rest.partition(END)[2], "utf-8")
