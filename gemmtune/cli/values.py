"""The types of options' values."""

import argparse
import re


def positive_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f'"{text}" is not a positive whole number')
    return int(text)


def duration_s(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smh]?)", text.strip(), re.ASCII)
    if not found or float(found[1]) == 0:
        raise argparse.ArgumentTypeError(f'"{text}" is not a positive time like 90, 90s, 10m or 2h')
    return float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1)


def percentage(text: str) -> float:
    if not re.fullmatch(r"\d{1,2}(\.\d*)?", text.strip(), re.ASCII):
        raise argparse.ArgumentTypeError(f'"{text}" is not a number from 0 to below 100')
    return float(text)
