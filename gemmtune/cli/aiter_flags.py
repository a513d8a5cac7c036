"""The flags and variables of aiter's own tuner, so that its users change only the command."""

import argparse
import os
from pathlib import Path
from typing import Any

from gemmtune.cli.options import percentage
from gemmtune.consumers.consumer import MIN_IMPROVEMENT_PCT

# By their flags: how many values they take, and why they change nothing.
_WITHOUT_EFFECT: dict[tuple[str, ...], tuple[int | str, str]] = {
    ("--errRatio",): (1, "every element of a winner's output must be right"),
    ("--batch",): (1, "each result is saved as soon as it is known"),
    ("--sort",): ("?", "our rows are always sorted, by layer and then by M"),
    ("--warmup",): (1, "the number of launches follows from each kernel's time"),
    ("--iters",): (1, "the number of launches follows from each kernel's time"),
    ("-k", "--splitK"): (0, "split-K solutions are always searched"),
    ("--shape_grouped",): (0, "a shape's solutions are always compared on one GPU"),
    ("--update_improved",): (0, "the merged aiter export always heeds --min_improvement_pct"),
}


def add_aiter_flags(parser: argparse.ArgumentParser) -> None:
    ignored = ", ".join(flags[-1] for flags in _WITHOUT_EFFECT)
    group = parser.add_argument_group("as in aiter's tuner", f"Accepted and ignored: {ignored}.")
    add = group.add_argument
    add("--model_dir", type=Path, metavar="DIR", help="one more input (default: GTUNE_MODEL)")
    add("-o2", "--profile_file", type=Path, metavar="CSV",
        help="also write every confirmed time: winner, default and any other pick")  # fmt: skip
    add("--compare", action="store_true", help="print each shape's time before and after")
    add_min_improvement(group, MIN_IMPROVEMENT_PCT)
    add("--run_config", nargs="?", const="", metavar="CSV",
        help="tune nothing, and run `gemmtune verify` on CSV or else on OUT")  # fmt: skip
    forms: dict[int | str, Any] = {0: {"action": "store_const"}, 1: {}, "?": {"nargs": "?"}}
    for flags, (values, _) in _WITHOUT_EFFECT.items():
        add(*flags, const=None if values == 1 else "", help=argparse.SUPPRESS, **forms[values])


def add_min_improvement(parser: argparse._ActionsContainer, default: float | None) -> None:
    said = "as in the latest run" if default is None else f"{default:g}"
    parser.add_argument(
        "--min_improvement_pct",
        type=percentage,
        default=default,
        metavar="P",
        help=f"how much faster ours must be to displace aiter's own choice (default: {said})",
    )


def notices(arguments: argparse.Namespace) -> list[str]:
    return [
        f"Note: {flags[-1]} has no effect: {why}."
        for flags, (_, why) in _WITHOUT_EFFECT.items()
        if getattr(arguments, flags[-1].removeprefix("--")) is not None
    ]


def inputs(arguments: argparse.Namespace) -> list[Path]:
    """The variables count only where no flag names an input."""
    named = [*(arguments.input or ()), *filter(None, [arguments.model_dir])]
    variable = os.environ.get("GTUNE_INPUT") or os.environ.get("GTUNE_MODEL")
    return named or ([Path(variable)] if variable else [])


def output(arguments: argparse.Namespace) -> Path | None:
    first_of_list = os.environ.get("GTUNE_TUNED", "").partition(":")[0]
    named: Path | None = arguments.output
    return named or (Path(first_of_list) if first_of_list else None)


def run_config(table: Path, arguments: argparse.Namespace) -> int:
    from gemmtune.cli import verify

    handed_over = verify.parser().parse_args([str(table.absolute())])
    for name in ("mp", "backend", "library", "timeout", "scale", "json"):
        setattr(handed_over, name, getattr(arguments, name))
    return verify.execute(handed_over)
