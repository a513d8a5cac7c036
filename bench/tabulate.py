"""This script makes the tables and the chart of docs/performance.md from a benchmark's results.

Usage: python -m bench.tabulate RESULTS [CHART.svg]
"""

import json
import math
import sys
from collections import defaultdict
from itertools import chain
from pathlib import Path
from statistics import geometric_mean, mean, median

from bench.commands import OURS, THEIRS
from bench.peers import FULL_SEARCHES

METHODS = ("default", "heuristic list", "nvmath-python", *FULL_SEARCHES, "gemmtune")


def table(title: str, header: list[str], rows: list[list[object]]) -> None:
    """Prints a table in Markdown."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")


def ratios(records: list[dict], over: str, under: str) -> list[float]:
    """Returns one method's time over another's, for each record that has both."""
    timed = (record["times_us"] for record in records)
    return [times[over] / times[under] for times in timed if over in times and under in times]


def every_shape(commands: dict[str, dict], by_workload: dict[str, list[dict]]) -> None:
    """Prints a row for each workload, with the command's time and the quality of its picks."""
    rows = []
    for workload, records in by_workload.items():
        command = commands[workload]
        errors = [abs(each["written_us"] / each["times_us"]["gemmtune"] - 1) for each in records]
        noise = [abs(ratio - 1) for ratio in ratios(records, "default", "default again")]
        slowdowns = ratios(records, "gemmtune", "default")
        heuristic_speeds = ratios(records, "default", "heuristic list")
        rows.append(
            [
                workload,
                len(records),
                f"{command['seconds']:.0f} s",
                f"{command['audit_s'] / (command['seconds'] - command['audit_s']):.1%}",
                f"{1 / geometric_mean(slowdowns):.3f}x",
                f"{geometric_mean(heuristic_speeds):.3f}x" if heuristic_speeds else "",
                f"{max(slowdowns) - 1:+.1%}",
                f"{mean(error <= 0.03 for error in errors):.0%}",
                f"{median(noise):.1%} / {max(noise):.1%}",
            ]
        )
    header = [
        "Workload",
        "Shapes",
        "Command to exit",
        "Audit adds",
        "Speed-up",
        "Heuristic list's",
        "Worst row against the default",
        "`us` within 3 %",
        "Noise, median / worst",
    ]
    table("Every shape", header, rows)


def against_other_checkout(cases: dict[str, tuple[dict[str, list[float]], list[dict]]]) -> None:
    """Prints our commands' times and our picks' times beside those of the other checkout.

    Each case has the seconds of each checkout's runs, and the records of the separate pass.
    """
    rows = []
    for case, (runs_s, records) in cases.items():
        seconds = (", ".join(f"{each:.1f}" for each in runs_s[name]) for name in (OURS, THEIRS))
        rows.append(
            [
                case,
                *seconds,
                f"{mean(runs_s[OURS]) / mean(runs_s[THEIRS]) - 1:+.1%}",
                len(ratios(records, OURS, THEIRS)),
                with_extremes(ratios(records, OURS, THEIRS)),
                with_extremes(ratios(records, "default again", "default")),
            ]
        )
    header = [
        "Input",
        "Our runs, seconds to exit",
        "Its runs",
        "Ours take longer by",
        "Sizes timed",
        "Our picks take longer by, geometric mean (least, most)",
        "The default against itself: the noise",
    ]
    table("Against the other checkout", header, rows)


def with_extremes(values: list[float]) -> str:
    """Formats ratios as percentages: their geometric mean, and then the least and the greatest."""
    return f"{geometric_mean(values) - 1:+.2%} ({min(values) - 1:+.1%}, {max(values) - 1:+.1%})"


def seconds_table(
    title: str, by_workload: dict[str, list[dict]], ours_s: dict[str, dict[str, float]]
) -> None:
    """Prints how long each method searches one shape.

    `ours_s` holds gemmtune's mean time a shape over each whole workload, under its headings.
    """
    rows = []
    for workload, records in by_workload.items():
        seconds = {
            name: [each["seconds"][name] for each in records]
            for name in (*FULL_SEARCHES, "exhaustive")
        }
        quicker_s = min(mean(seconds[name]) for name in FULL_SEARCHES)
        row = [workload, len(records), *map(with_range, seconds.values())]
        ours = (by_name[workload] for by_name in ours_s.values())
        rows.append(row + [f"{each:.3g}: **{quicker_s / each:.1f}x**" for each in ours])
    header = ["Workload", "Sampled shapes", *FULL_SEARCHES, "`--exhaustive`", *ours_s]
    table(f"{title}: seconds a shape", header, rows)


def with_range(values: list[float]) -> str:
    """Formats the mean of the values, followed by their range if there are several."""
    text = f"{mean(values):.3g}"
    if len(values) > 1:
        text += f" ({min(values):.2g}-{max(values):.2g})"
    return text


def regret_table(parts: dict[str, dict[str, list[dict]]]) -> None:
    """Prints how much slower each method's picks are than those of an exhaustive search."""
    searched = [list(chain.from_iterable(parts[space].values())) for space in ("whole", "subset")]
    rows = []
    for name in METHODS:
        regrets = (ratios(records, name, "exhaustive") for records in searched)
        cells = [
            f"{geometric_mean(each) - 1:+.2%} / {max(each) - 1:+.1%} ({len(each)})" if each else ""
            for each in regrets
        ]
        rows.append([name, *cells])
    title = "Regret against `--exhaustive`: geometric mean / at worst (shapes)"
    table(title, ["Method", "The whole space", "Subsets of 1,700"], rows)


def draw_chart(records: list[dict], path: Path) -> None:
    """Draws the speed-up over the default against M, and saves it as an SVG file."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 3.2), layout="constrained")
    tokens = [record["shape"][0] for record in records]
    for name in ("gemmtune", "heuristic list"):
        if speeds := ratios(records, "default", name):
            axes.plot(tokens, speeds, ".-", linewidth=0.8, label=name)
    ticks = [4**power for power in range(math.ceil(math.log(max(tokens), 4)))]
    axes.set(xscale="log", xlabel="M (N=128, K=4096)", ylabel="speed-up over the default")
    axes.set_xticks(ticks, map(str, ticks))
    axes.grid(alpha=0.3)
    axes.legend()
    plt.rcParams["svg.fonttype"] = "none"
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    records = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    commands = {each["workload"]: each for each in records if each["kind"] == "command"}
    parts: dict[str, dict[str, list[dict]]] = defaultdict(lambda: defaultdict(list))
    shapes = (record for record in records if record["kind"] == "shape")
    for record in sorted(shapes, key=lambda each: list(commands).index(each["workload"])):
        parts[record["space"]][record["workload"]].append(record)
    print(next(each["description"] for each in records if each["kind"] == "machine"))
    every_shape(commands, parts["all"])
    compared = {
        workload: (commands[workload]["runs_seconds"], shape_records)
        for workload, shape_records in parts["all"].items()
        if THEIRS in shape_records[0]["times_us"]
    }
    if compared:
        against_other_checkout(compared)
    searches: dict[str, dict[str, float]] = defaultdict(dict)
    for record in records:
        if record["kind"] == "search":
            searches[record["space"]][record["workload"]] = mean(record["seconds"])
    command_s = {name: each["seconds"] / each["rows"] for name, each in commands.items()}
    ours_s = {"gemmtune": searches["whole"], "The cold command": command_s}
    if parts["whole"]:
        seconds_table("The whole space", parts["whole"], ours_s)
    ours_s = {"The other checkout": searches["other's subset"], "gemmtune": searches["subset"]}
    if parts["subset"]:
        seconds_table("Subsets of 1,700", parts["subset"], {k: v for k, v in ours_s.items() if v})
    if parts["whole"] or parts["subset"]:
        regret_table(parts)
    if len(sys.argv) > 2:
        draw_chart(parts["all"]["router"], Path(sys.argv[2]))


if __name__ == "__main__":
    main()
