"""One thing that the doctor has to say."""

from dataclasses import dataclass
from enum import Enum


class Severity(Enum):
    OK = "ok"
    WARNING = "warning"  # tuning works, but its results may suffer
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    severity: Severity
    topic: str
    text: str
    advice: str = ""  # what to do; every warning and problem has one


def ok(topic: str, text: str) -> Finding:
    return Finding(Severity.OK, topic, text)


def warning(topic: str, text: str, advice: str) -> Finding:
    return Finding(Severity.WARNING, topic, text, advice)


def problem(topic: str, text: str, advice: str) -> Finding:
    return Finding(Severity.PROBLEM, topic, text, advice)
