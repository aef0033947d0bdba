"""Runs a load test on callgate and its peers in turn, and writes the table and the chart of the medians."""

import json
import math
import subprocess
import sys
from pathlib import Path
from statistics import median

import click

from tests.support.process import COMMAND

OURS = f"exec {COMMAND} serve --port {{port}} --upstream {{upstream}}/v1"
PROXIES = {
    "nginx": ["--peer", "nginx"],
    "SMG": ["--peer", "smg"],
    "callgate": ["--cmd", OURS],
    "callgate, from text": ["--cmd", OURS, "--hermes"],
    "Portkey": ["--peer", "portkey", "--warmup", "4"],  # For its JIT.
    "LiteLLM": ["--peer", "litellm"],
}
COLUMNS = {  # Its workload, and the figure to take.
    "A: small request, µs": ("A", "cpu_us_per_request"),
    "C: 217 KB request, µs": ("C", "cpu_us_per_request"),
    "B: paced chunk, µs": ("B", "cpu_us_per_chunk"),
    "B2: burst chunk, µs": ("B2", "cpu_us_per_chunk"),
    "1,000 streams, MB": ("D", "rss_mb_peak"),
    "Start, s": ("start", "first_answer_s"),
}


def measure(loadtest, root, name):
    paced = "B:16" if name == "LiteLLM" else "B"  # It cannot keep up with 64 streams.
    command = [sys.executable, "-B", loadtest, "--peer-root", root, *PROXIES[name], "A", paced, "B2", "C", "D"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    results = {result["workload"].partition(":")[0]: result for result in map(json.loads, lines)}
    return [results[workload][figure] for workload, figure in COLUMNS.values()]


def rounded(number):
    return f"{float(f'{number:.3g}'):,g}"


def chart(medians):
    """A panel for each column, with bars on a logarithmic scale."""
    width, height, shapes = 400, 24 + 18 * len(medians) + 16, []
    for number, title in enumerate(COLUMNS):
        left, top = 10 + number % 2 * width, 20 + number // 2 * height
        figures = {name: row[number] for name, row in medians.items()}
        low, high = math.log(min(figures.values()) / 2), math.log(max(figures.values()))
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for row, (name, figure) in enumerate(figures.items(), 1):
            y, length = top + 18 * row, 190 * (math.log(figure) - low) / (high - low)
            colour = "#1f6feb" if name.startswith("callgate") else "#9aa4af"
            shapes.append(f'<text x="{left}" y="{y}">{name}</text>')
            shapes.append(f'<rect x="{left + 125}" y="{y - 11}" width="{length:.0f}" height="13" fill="{colour}"/>')
            shapes.append(f'<text x="{left + 130 + length:.0f}" y="{y}">{rounded(figure)}</text>')
    shapes.append(f'<text x="10" y="{3 * height + 14}">Shorter is better. The scales are logarithmic.</text>')
    size = f'width="{2 * width}" height="{3 * height + 24}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


@click.command(help=__doc__)
@click.argument("loadtest", type=click.Path(exists=True))
@click.argument("root", type=click.Path(exists=True))
@click.option("--rounds", default=3, show_default=True)
@click.option("--chart", "file", type=Path, default="docs/peers.svg", show_default=True)
def main(loadtest, root, rounds, file):
    runs = {name: [] for name in PROXIES}
    for _ in range(rounds):
        for name, own in runs.items():
            own.append(measure(loadtest, root, name))
            click.echo(f"{name}: {own[-1]}", err=True)
    medians = {name: [median(column) for column in zip(*own, strict=True)] for name, own in runs.items()}
    print(f"| | {' | '.join(COLUMNS)} |\n|---{'|--:' * len(COLUMNS)}|")
    for name, row in medians.items():
        print(f"| {name} | {' | '.join(map(rounded, row))} |")
    for peer in ("LiteLLM", "Portkey"):
        ratios = zip(medians[peer], medians["callgate"], medians["callgate, from text"], strict=True)
        print(
            f"| {peer} over callgate (from text) | "
            + " | ".join(f"{p / a:.3g} ({p / b:.3g})" for p, a, b in ratios)
            + " |"
        )
    file.write_text(chart(medians))


if __name__ == "__main__":
    main()
