"""These tests check the operands and the reference of each kind against the CPU backend."""

from dataclasses import replace

import pytest
import torch

from gemmtune.backends import cpu
from gemmtune.backends.gpu import canaries
from gemmtune.backends.operands import make_operands, view_matrix
from gemmtune.gemm import Activation, DType
from gemmtune.verdicts import VerdictKind
from gemmtune.worker.reference import Reference
from tests.backends.kinds import KINDS
from tests.support import shape

each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@pytest.fixture(autouse=True)
def small_ring(monkeypatch):
    monkeypatch.setattr(cpu, "_ROTATION_BYTES", 1)


def output_of(operands):
    gemm = cpu.CpuGemm(operands.shape)
    gemm.load(operands)
    gemm.start_single_launch(gemm.suggested[0])
    gemm.start_check(gemm.suggested[0], 1)
    return gemm.finish_check().values


@each_kind
def test_right_output_passes_until_one_element_is_unwritten(kind):
    operands = make_operands(kind, "cpu")
    output, reference = output_of(operands), Reference(operands)
    assert reference.mismatch(output) is None

    output[-1, -1, -1:].view(torch.uint8).fill_(kind.out_dtype.filler_byte)
    assert reference.mismatch(output).text.startswith("1 of ")

    if kind.batch == 1 and not kind.transposes_b:
        fewer = reference.first_rows(5)
        assert fewer.mismatch(output_of(fewer.operands)) is None


@pytest.mark.parametrize("out", [DType.INT8, DType.INT32, DType.FP16])
@pytest.mark.parametrize("k", [1, 4096, 65536])
def test_int8_products_are_seldom_zero_or_saturated_so_a_dropped_word_shows(out, k):
    operands = make_operands(shape(32, 32, k, DType.INT8, out), "cpu")
    output = output_of(operands)
    sizes = output.double().abs()
    assert (sizes == 0).double().mean() < 0.2 and sizes.isfinite().all()
    assert out is not DType.INT8 or (sizes >= 127).double().mean() < 0.02

    view_matrix(operands.a, operands.shape.a)[..., -4:] = 0
    flaw = Reference(operands).mismatch(output)
    assert flaw and (flaw.kind is VerdictKind.WRONG or not out.is_integer)


def test_no_activation_passes_for_another():
    base = shape(16, bias=True)
    operands = {each: make_operands(replace(base, activation=each), "cpu") for each in Activation}
    outputs = {each: output_of(operands[each]) for each in Activation}
    for wanted in Activation:
        reference = Reference(operands[wanted])
        assert [each for each in Activation if not reference.mismatch(outputs[each])] == [wanted]


@pytest.mark.parametrize("beta", [0.01, 1.0, -4096.0])
def test_both_c_and_the_product_count_whatever_beta_is(beta):
    operands = make_operands(shape(16, dtype=DType.FP16, beta=beta), "cpu")
    reference = Reference(operands)
    assert reference.mismatch(output_of(operands)) is None
    for name in "ac":
        zeroed = replace(operands, **{name: torch.zeros_like(getattr(operands, name))})
        assert reference.mismatch(output_of(zeroed)).kind is VerdictKind.WRONG


def test_c_keeps_its_elements_and_has_the_canary_between_them():
    kind = replace(KINDS["strides-gaps"], beta=1.0, ldd=66, strides=(0, 0, 4000))
    c = make_operands(kind, "cpu").c
    memory = canaries.with_filled_padding(c, kind).view(c.dtype)
    assert torch.equal(view_matrix(memory, kind.d), view_matrix(c, kind.d))
    assert memory.isnan().sum() == len(memory) - kind.batch * kind.m * kind.n
