"""Says what a word that gemmtune does not know may have meant."""

import argparse
import os
import shlex
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from gemmtune.text.errors import printable, quoted


def unknown_command(word: str, commands: Collection[str]) -> str:
    if os.path.lexists(word) or "/" in word or "." in word:
        advice = f"To tune it: gemmtune -i {printable(shlex.quote(word))}"
    elif word == "tune":
        advice = "Tuning needs none: gemmtune -i SOURCE"
    elif closest := _closest(word, commands):
        advice = f"Did you mean `gemmtune {closest}`?"
    else:
        advice = "`gemmtune --help` lists them."
    return f"{quoted(word)} is not a command. {advice}"


def unknown_arguments(words: Sequence[str], parser: argparse.ArgumentParser) -> str:
    flags = {flag.lstrip("-"): flag for flag in parser._option_string_actions}
    advice = [
        f"Did you mean {flags[closest]}?"
        for word in words
        if word.startswith("-") and (closest := _closest(word.partition("=")[0].lstrip("-"), flags))
    ]
    listed = printable(" ".join(words))
    return f"unrecognized arguments: {listed}. {' '.join(advice) or f'See `{parser.prog} --help`.'}"


def _closest(word: str, known: Collection[str]) -> str | None:
    completions = [each for each in known if each.startswith(word)]
    close = get_close_matches(word.lower(), known, n=1, cutoff=0.7)
    return next(iter(completions if len(completions) == 1 else close), None)
