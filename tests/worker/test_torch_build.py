"""These tests show which workspace torch gives under its environment variables."""

import pytest

from gemmtune.worker.torch_build import workspace_setting_bytes

BOTH = {"HIPBLASLT_WORKSPACE_SIZE": "2", "CUBLASLT_WORKSPACE_SIZE": "3"}


@pytest.mark.parametrize(
    ("environment", "version", "kib"),
    [
        ({}, "2.9.1", None),
        (BOTH, "2.8.0", 2),
        (BOTH, "2.10.0+rocm7.1", 3),
        ({"HIPBLASLT_WORKSPACE_SIZE": "0"}, "2.9.1", 0),
        ({"HIPBLASLT_WORKSPACE_SIZE": " 64M"}, "2.9.1", 64),
        ({"HIPBLASLT_WORKSPACE_SIZE": "large"}, "2.9.1", None),
        ({"HIPBLASLT_WORKSPACE_SIZE": "4294967296"}, "2.9.1", None),
    ],
)
def test_the_variables_are_read_as_torch_reads_them(environment, version, kib):
    assert workspace_setting_bytes(environment, version) == (kib and kib * 1024)
