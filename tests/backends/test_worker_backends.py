"""These tests show which of a worker's backends gets a call, and when each is opened."""

import sys
from unittest.mock import Mock, sentinel

import pytest

from gemmtune.backends.protocol import OutOfMemoryError
from gemmtune.backends.worker_backends import Backends
from gemmtune.gemm import DType
from tests.support import shape

BF16, FP8 = shape(8), shape(8, dtype=DType.FP8)


def takes_fp8(call):
    return call.dtype.is_fp8


def test_a_further_backend_gets_the_calls_that_it_takes_and_the_main_one_the_rest():
    backends = Backends(sentinel.main, [(takes_fp8, sentinel.further)])
    assert backends.for_shape(FP8) is sentinel.further
    assert backends.for_shape(BF16) is backends.main is sentinel.main


def test_a_further_backend_is_opened_at_its_first_call_and_only_then():
    open_further = Mock(return_value=sentinel.further)
    backends = Backends(sentinel.main, unopened=[(takes_fp8, open_further)])

    assert backends.for_shape(BF16) is sentinel.main
    assert open_further.call_count == 0
    assert backends.for_shape(FP8) is backends.for_shape(FP8.with_m(9)) is sentinel.further
    assert open_further.call_count == 1


def test_the_calls_of_a_backend_that_failed_to_open_never_go_to_the_main_one():
    open_further = Mock(side_effect=[OutOfMemoryError(), sentinel.further])
    backends = Backends(sentinel.main, unopened=[(takes_fp8, open_further)])

    with pytest.raises(OutOfMemoryError):
        backends.for_shape(FP8)
    assert backends.for_shape(FP8) is sentinel.further


# This runs in a process of its own, because the CPU backend pins its process to one core.
REGISTERED = """
import sys

from gemmtune.backends import registry
from gemmtune.backends.discovery import find_devices
from gemmtune.backends.registry_entries import FurtherBackend
from gemmtune.backends.worker_backends import open_backends
from gemmtune.gemm import DType, Shape

assert "torch" not in sys.modules
registry.FURTHER_BACKENDS += [
    FurtherBackend(("hipblaslt",), lambda shape: True, lambda device, main: "beside another"),
    FurtherBackend(("cpu",), lambda shape: shape.m == 2, lambda device, main: (device, main)),
]
name, devices = find_devices("cpu", None)
backends = open_backends(name, devices[0], None)
small = Shape(1, 8, 8, DType.FP32, DType.FP32)
assert backends.for_shape(small) is backends.main
assert backends.main.open(small).suggested
assert backends.for_shape(small.with_m(2)) == (devices[0], backends.main)
"""


def test_a_registered_backend_runs_only_beside_the_libraries_that_it_names(project):
    project.spawn(sys.executable, "-c", REGISTERED).finish(0)
