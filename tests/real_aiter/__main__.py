"""`python -m tests.real_aiter` fills the cache, so that no test waits for the download."""

from tests.real_aiter.cache import ensure_package

print(ensure_package())
