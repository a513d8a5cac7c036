"""The tables and the chart of docs/performance.md: python -m bench.tabulate RESULTS [CHART.svg]"""

import json
import math
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, mean, median

from bench.peers import FULL_SEARCHES

METHODS = ("default", "heuristic list", "nvmath-python", *FULL_SEARCHES, "gemmtune")


def table(title: str, header: list[str], rows: list[list[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")


def ratios(records: list[dict], over: str, under: str) -> list[float]:
    timed = (record["times_us"] for record in records)
    return [times[over] / times[under] for times in timed if over in times and under in times]


def every_shape(commands: dict[str, dict], by_workload: dict[str, list[dict]]) -> None:
    rows = []
    for workload, records in by_workload.items():
        command = commands[workload]
        errors = [abs(each["written_us"] / each["times_us"]["gemmtune"] - 1) for each in records]
        noise = [abs(ratio - 1) for ratio in ratios(records, "default", "default again")]
        slowdowns = ratios(records, "gemmtune", "default")
        rows.append(
            [
                workload,
                len(records),
                f"{command['seconds']:.0f} s",
                f"{command['audit_s'] / (command['seconds'] - command['audit_s']):.1%}",
                f"{1 / geometric_mean(slowdowns):.3f}x",
                f"{geometric_mean(ratios(records, 'default', 'heuristic list')):.3f}x",
                f"{max(slowdowns) - 1:+.1%}",
                f"{mean(error <= 0.03 for error in errors):.0%}",
                f"{median(noise):.1%} / {max(noise):.1%}",
            ]
        )
    header = ["Workload", "Shapes", "Command to exit", "Audit adds", "Speed-up"]
    header += ["Heuristic list's", "Worst row against the default", "`us` within 3 %"]
    table("Every shape", [*header, "Noise, median / worst"], rows)


def against_full_searches(title: str, by_workload: dict[str, list[dict]], ours_s: dict) -> None:
    """`ours_s` is gemmtune's mean time a shape over the whole workload."""
    rows, searched = [], []
    for workload, records in by_workload.items():
        sampled = [record for record in records if "exhaustive" in record["seconds"]]
        searched += sampled
        peers_s = [mean(each["seconds"][name] for each in sampled) for name in FULL_SEARCHES]
        exhaustive_s = mean(each["seconds"]["exhaustive"] for each in sampled)
        seconds = [f"{each:.2f}" for each in (*peers_s, exhaustive_s, ours_s[workload])]
        rows.append([workload, len(sampled), *seconds, f"{min(peers_s) / ours_s[workload]:.1f}x"])
    header = ["Workload", "Sampled shapes", *FULL_SEARCHES, "`--exhaustive`", "gemmtune"]
    table(f"{title}: seconds a shape", [*header, "Against the quicker peer"], rows)
    regrets = {name: ratios(searched, name, "exhaustive") for name in METHODS}
    table(
        f"{title}: regret against `--exhaustive`",
        ["Method", "Shapes", "Geometric mean", "At worst"],
        [
            [name, len(each), f"{geometric_mean(each) - 1:+.1%}", f"{max(each) - 1:+.1%}"]
            for name, each in regrets.items()
            if each
        ],
    )


def draw_chart(records: list[dict], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 3.2), layout="constrained")
    tokens = [record["shape"][0] for record in records]
    for name in ("gemmtune", "heuristic list"):
        axes.plot(tokens, ratios(records, "default", name), ".-", linewidth=0.8, label=name)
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
    for record in sorted(
        records, key=lambda each: list(commands).index(each.get("workload", "router"))
    ):
        if record["kind"] == "shape":
            parts[record["space"]][record["workload"]].append(record)
    print(next(each["description"] for each in records if each["kind"] == "machine"))
    every_shape(commands, parts["all"])
    whole_s = {name: each["seconds"] / each["rows"] for name, each in commands.items()}
    against_full_searches("The whole space", parts["sample"], whole_s)
    subset_s = {
        name: mean(record["seconds"]["gemmtune"] for record in each)
        for name, each in parts["subset"].items()
    }
    against_full_searches("Subsets of 1,700", parts["subset"], subset_s)
    if len(sys.argv) > 2:
        draw_chart(parts["all"]["router"], Path(sys.argv[2]))


if __name__ == "__main__":
    main()
