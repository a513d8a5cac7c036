"""These tests run vLLM's Triton kernels on a real NVIDIA GPU, with real faults."""

import os

import pytest

from gemmtune.gemm import DType, RoutedExperts, Shape
from gemmtune.journal.codes import Cause
from gemmtune.vllm_kernels import solution_id_of
from tests.backends.vllm.calls import block_fp8, calls
from tests.backends.vllm.check_calls import TOKENS, findings
from tests.gpu import needs
from tests.proof.test_triton import DEFAULT, served, write_shapes
from tests.real_vllm.cache import ensure_vllm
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


def test_a_setting_that_faults_and_a_wrong_one_are_named_and_kept_out(project, with_vllm):
    experts = Shape(8, 256, 512, DType.BF16, DType.BF16, experts=RoutedExperts(8, 2, 8))
    write_shapes(project, block_fp8(8, 512, 1024, DType.FP8), experts)
    faults = [Fault("overread", f"^{DEFAULT}$"), Fault("wrong", f"^{DEFAULT_OF_EXPERTS}$", 8)]
    env = with_vllm | Options(faults=faults).environment()
    project.tune("--backend", "cublaslt", "--mp", 1, "--up-to", 32, env=env)

    entries = {each.solution.index: each for each in project.state().quarantine.values()}
    assert entries.keys() == {DEFAULT, DEFAULT_OF_EXPERTS}
    assert "IllegalAddress" in entries[DEFAULT].message
    assert entries[DEFAULT_OF_EXPERTS].cause is Cause.WRONG
    for folder, bad in ("vllm_block_fp8", DEFAULT), ("vllm_moe", DEFAULT_OF_EXPERTS):
        assert bad not in map(solution_id_of, served(project, folder, last=16384).values())
