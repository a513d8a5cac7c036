"""Fetching, building and caching."""


import pytest

from .build import StandinUnavailable, ensure_built


def test_the_experimental_suite_is_another_build(run):
    try:
        ensure_built(suite="experimental")
    except StandinUnavailable as reason:
        pytest.skip(str(reason))  # Packages leave that suite when they move on to sid.
    script = """
        gemm, version = SquareGemm(), ctypes.c_int()
        assert gemm.launch() and set(gemm.result()) == {gemm.SIZE}
        must("hipblasLtGetVersion", gemm._handle, byref(version))
        print(version.value)
    """
    assert run(script, "--suite", "experimental").stdout != run(script).stdout
