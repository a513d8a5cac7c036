"""Says what a word that gemmtune does not know may have meant."""

import argparse
import os
import shlex
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from gemmtune.text.errors import printable, quoted


def unknown_command(word: str, commands: Collection[str]) -> str:
    """Returns the message for a first word that is no command. It may be a source to tune."""
    if os.path.lexists(word) or any(character in word for character in "/.:"):
        advice = f"To tune it: gemmtune -i {printable(shlex.quote(word))}"
    elif closest := _closest(word, commands):
        advice = f"Did you mean `gemmtune {closest}`?"
    else:
        advice = "`gemmtune --help` lists them."
    return f"{quoted(word)} is not a command. {advice}"


def source_without_flag(word: str) -> str:
    """Returns the message for `gemmtune tune SOURCE`, which lacks the -i."""
    return f"sources follow -i, as in: gemmtune tune -i {printable(shlex.quote(word))}"


def unknown_arguments(words: Sequence[str], parser: argparse.ArgumentParser) -> str:
    """Returns the message for arguments that the parser does not know, with the nearest flags."""
    flags = {flag.lstrip("-"): flag for flag in parser._option_string_actions}
    advice = []
    for word in words:
        name = word.partition("=")[0].lstrip("-")
        if word.startswith("-") and (closest := _closest(name, flags)):
            advice.append(f"Did you mean {flags[closest]}?")
    if not advice:
        advice.append(f"See `{parser.prog} --help`.")
    return f"unrecognized arguments: {printable(' '.join(words))}. {' '.join(advice)}"


def _closest(word: str, known: Collection[str]) -> str | None:
    """Returns the only known word that starts with `word`, or else one spelt much like it."""
    completions = [each for each in known if each.startswith(word)]
    if len(completions) == 1:
        return completions[0]
    close = get_close_matches(word.lower(), known, n=1, cutoff=0.7)
    return close[0] if close else None
