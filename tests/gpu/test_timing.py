"""Times on a real GPU do not depend on what ran before."""

from statistics import median

import pytest

from gemmtune.gemm import DType
from tests.gpu import needs
from tests.support import shape

pytestmark = needs.nvidia_gpu


def test_a_check_does_not_change_the_times_that_follow_it():
    from bench.gpu import Gpu

    with Gpu().rig(shape(256, 128, 4096, DType.BF16, DType.FP32)) as rig:
        default = rig.problem.suggested[0]
        before_us = median(rig.time(default, 32) for _ in range(9))
        assert rig.flaw(default) is None
        after_us = median(rig.time(default, 32) for _ in range(9))

    assert after_us == pytest.approx(before_us, rel=0.03)
