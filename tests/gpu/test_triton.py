"""These tests run vLLM's Triton kernels on a real NVIDIA GPU, with real faults."""

import os

import pytest
import torch

from gemmtune.gemm import DType, RoutedExperts, Shape
from gemmtune.journal.codes import Cause
from gemmtune.vllm_kernels import solution_id_of
from tests.backends.vllm.calls import block_fp8, calls
from tests.backends.vllm.check_calls import TOKENS, findings
from tests.gpu import needs
from tests.proof.test_triton import (
    assert_flawed_settings_are_named_and_kept_out,
    served,
    write_shapes,
)
from tests.real_vllm.cache import ensure_vllm
from tests.real_vllm.flawed_copy import N_BY_SETTING, OVERREADS, K, flawed_vllm
from tests.real_vllm.triton_standin import Fault, Options
from tests.support import REPOSITORY

pytestmark = needs.nvidia_gpu
DEFAULT_OF_EXPERTS = "16x64x128,group=1,warps=4,stages=4"


@pytest.fixture
def with_vllm():
    """Triton is the one that came with torch."""
    return {"PYTHONPATH": os.pathsep.join(map(str, [REPOSITORY, ensure_vllm()]))}


def test_every_kind_of_call_gives_our_answer_and_too_wide_a_k_tile_does_not(project, with_vllm):
    found = findings(project, "cublaslt", env=with_vllm)
    too_wide = found.pop("too wide")
    assert found.pop("long sums") is None, "Hopper's coarse sums of fp8 are no flaw"
    assert found == {kind: {"flaw": None, "exact at": [TOKENS, 1, 2]} for kind in calls(1)}
    assert "elements are wrong" in too_wide["check"] and too_wide["equal scales"] is None


def test_a_setting_that_faults_and_wrong_ones_are_named_and_kept_out(project):
    """The block-fp8 settings fail by themselves. The experts' wrong element is injected."""
    experts = Shape(8, 256, 512, DType.BF16, DType.BF16, experts=RoutedExperts(8, 2, 8))
    write_shapes(project, *(block_fp8(3, n, K, DType.FP8) for n in N_BY_SETTING.values()), experts)
    flawed = flawed_vllm(project.folder / "flawed", torch.cuda.get_device_name())
    env = {"PYTHONPATH": os.pathsep.join(map(str, [REPOSITORY, flawed]))}
    env |= Options(faults=[Fault("wrong", f"^{DEFAULT_OF_EXPERTS}$", 8)]).environment()
    project.tune("--backend", "cublaslt", "--mp", 1, "--up-to", 12, env=env)

    entries = assert_flawed_settings_are_named_and_kept_out(project)
    assert entries.keys() == {*N_BY_SETTING, DEFAULT_OF_EXPERTS}
    assert "IllegalAddress" in entries[OVERREADS].message
    assert entries[DEFAULT_OF_EXPERTS].cause is Cause.WRONG
    settings = served(project, "vllm_moe", last=16384)
    assert DEFAULT_OF_EXPERTS not in map(solution_id_of, settings.values())
