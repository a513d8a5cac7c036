"""Spares the supervisor the reports that it would only throw away."""

from typing import TypeVar

from gemmtune.outcomes import Screened, Tuned

LONGEST_HOLD_S = 2.0  # of reports that nobody waits for

_News = TypeVar("_News")


def thinned(held: list[_News]) -> list[_News]:
    """First looks serve only to resume a shape, so its result makes the earlier ones void."""
    results = {news.shape: at for at, news in enumerate(held) if isinstance(news, Tuned)}
    return [
        news
        for at, news in enumerate(held)
        if not (isinstance(news, Screened) and at < results.get(news.shape, 0))
    ]
