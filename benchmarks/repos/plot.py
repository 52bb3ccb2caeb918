"""Draws the speed-ups as dots on a logarithmic scale."""

import math
import random
from statistics import median

ROWS = {
    "container": ("Rejecting a candidate", "against a new container", 200),
    "exec": ("Rejecting a candidate", "against docker exec", 50),
    "testmon": ("Clearing the real fix", "against pytest-testmon", 3),
}
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 195, 730, 40, 80


def plot(ratios):
    powers = [math.log10(v) for key, row in ROWS.items() for v in (*ratios[key], row[2], 1)]
    low, high = math.floor(min(powers)), math.ceil(max(powers))
    bottom, jitter = TOP + ROW * len(ROWS), random.Random(0)

    def x_of(value):
        return round(LEFT + (math.log10(value) - low) / (high - low) * (RIGHT - LEFT), 1)

    def text(x, y, words, anchor="middle"):
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'

    def line(x, top, end, style):
        return f'<path d="M{x} {top}V{end}" {style}/>'

    shapes = [
        text(16, 24, "Times faster: a dot is one measurement, a dashed line the target", "start")
    ]
    for value in (10**power for power in range(low, high + 1)):
        shapes.append(line(x_of(value), TOP, bottom, 'stroke="#ddd"'))
        shapes.append(text(x_of(value), bottom + 18, f"{value:,g}"))
    for number, (key, (job, rival, target)) in enumerate(ROWS.items()):
        y, middle = TOP + ROW * number + 46, median(ratios[key])
        shapes += [text(16, y - 4, job, "start"), text(16, y + 13, rival, "start")]
        shapes += [
            f'<circle cx="{x_of(value)}" cy="{y + jitter.uniform(-16, 16):.0f}" r="2.5" '
            'fill="#0969da" opacity=".4"/>'
            for value in ratios[key]
        ]
        shapes.append(line(x_of(target), y - 22, y + 22, 'stroke="#bc4c00" stroke-dasharray="4"'))
        shapes.append(line(x_of(middle), y - 22, y + 22, 'stroke="#111" stroke-width="2"'))
        shapes.append(text(x_of(middle), y - 27, f"median {middle:.1f}"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 32}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
