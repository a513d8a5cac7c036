"""The fp64 answer that outputs are checked against, and how far from it they may lie."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

import torch

from gemmtune.backends.operands import (
    Operands,
    activated,
    make_operands,
    product_deviation,
    saturated,
    torch_dtype,
    view_activations,
    view_matrix,
    view_weights,
)
from gemmtune.backends.triton_operands import TritonOperands, make_triton_operands
from gemmtune.gemm import Activation, DType, OperandValues, Shape
from gemmtune.layers import Layer, token_count
from gemmtune.verdicts import Flaw, VerdictKind
from gemmtune.worker.triton_answer import triton_answer

_BLOCK_ELEMENTS = 1 << 22  # bounds the fp64 copies
_CROSS_CHECKED_LINES = 16
_FP32_EPSILON = 2.0**-23
# Hopper's fp8 matrix units keep about 14 bits of a partial sum.
_FP8_SUM_EPSILON = 2.0**-13
_FP8_INSTRUCTION_TERMS = 32  # that one instruction adds to the sum before it is cut to those bits
# gfx950 makes a tf32 product from three of bfloat16, and leaves out the smallest part.
_TF32_PRODUCT_EPSILON = 2.0**-15
# A GPU's tanh and exp are approximate, and GELU by tanh is 0.0005 from GELU by erf.
_CURVE_EPSILON = 2.0**-10
# Partial sums that are rounded to 16 bits, as in some split-K kernels, stay within this share of
# a typical element. A kernel that drops or misplaces a tile does not.
_IMPRECISION = 1 / 16
_CURVES = (Activation.GELU, Activation.SILU)

AnyOperands = Operands | TritonOperands


def tolerance(shape: Shape, roundings: int = 1, magnitude: float = 1.0) -> tuple[float, float]:
    """Returns (relative, absolute): an element may be off by relative * |expected| + absolute.

    The output type costs one unit in the last place. Summing costs a share of a typical
    element: a part that grows with the root of K, and a linear one for units that truncate.
    Integers must be exact.
    """
    if shape.out_dtype.is_integer:
        return 0.0, 0.0
    terms = max(shape.n, shape.k) if shape.experts else shape.k
    summing = _FP32_EPSILON * (8 * math.sqrt(terms) + terms / 8)
    if shape.dtype.is_fp8:
        summing += 16 * _FP8_SUM_EPSILON
        if shape.experts and not shape.scale_block:
            # With no block's scale to apply, vLLM's kernel leaves the whole sum in those units.
            summing += terms / _FP8_INSTRUCTION_TERMS * _FP8_SUM_EPSILON / 2
    elif shape.dtype is DType.TF32:
        summing += _TF32_PRODUCT_EPSILON
    has_curve = shape.activation in _CURVES
    if has_curve:
        summing += _CURVE_EPSILON
    output = torch.finfo(torch_dtype(shape.out_dtype))
    last_place = output.eps
    summing += last_place * (math.sqrt(roundings) - 1) * 4
    if (shape.bias or shape.beta or has_curve) and shape.out_dtype.size_bytes == 2:
        summing += last_place  # some kernels round before their epilogue, and again after
    typical = product_deviation(shape) * magnitude
    return last_place + summing, summing * typical + output.tiny * last_place


class _Accepted:
    """An output that passed. Others tend to repeat it bit for bit, at other token counts too."""

    def __init__(self) -> None:
        self.bits: torch.Tensor | None = None

    def rows_repeated_by(self, bits: torch.Tensor) -> int:
        """Returns how many rows both outputs have, if all those are equal, or else 0."""
        if self.bits is None:
            return 0
        rows = min(bits.shape[1], self.bits.shape[1])
        return rows if torch.equal(bits[:, :rows], self.bits[:, :rows]) else 0


class Reference:
    """One shape's operands with their right answer."""

    def __init__(self, operands: AnyOperands) -> None:
        self.operands = operands
        self._expected = (
            triton_answer(operands) if isinstance(operands, TritonOperands) else _answer(operands)
        )
        self._accepted = _Accepted()
        self._rounded: torch.Tensor | None = None

    @property
    def rounded(self) -> torch.Tensor:
        """Gives the answer in the output's type."""
        if self._rounded is None:
            self._rounded = self._expected.to(torch_dtype(self.operands.shape.out_dtype))
        return self._rounded

    def first_rows(self, m: int) -> "Reference":
        """Returns the reference for a smaller M, which shares this one's memory."""
        return self._part(self.operands.first_tokens(m), self._expected[:, :m], self._accepted)

    def last_tokens(self, tokens: int) -> "Reference":
        """Returns the reference for the last tokens of these operands."""
        if tokens == token_count(self.operands.shape):
            return self
        operands = self.operands.last_tokens(tokens)
        if Layer.of(operands.shape).is_weight_gradient:
            return Reference(operands)
        return self._part(operands, self._expected[:, -tokens:], _Accepted())

    def running_sum(self) -> "RunningSum":
        assert isinstance(self.operands, Operands)
        return RunningSum(self.operands)

    def _part(
        self, operands: AnyOperands, expected: torch.Tensor, accepted: _Accepted
    ) -> "Reference":
        part = copy(self)
        part.operands, part._expected, part._accepted = operands, expected, accepted
        part._rounded = None
        return part

    def mismatch(self, values: torch.Tensor, roundings: int = 1) -> Flaw | None:
        """Returns what is wrong with an output, if any one element is."""
        bits = values.contiguous().view(torch.uint8)
        shape, known = self.operands.shape, self._accepted.rows_repeated_by(bits)
        if known == shape.m:
            return None
        relative, absolute = tolerance(shape, roundings, self.operands.magnitude)
        rows = max(1, _BLOCK_ELEMENTS // values[:, 0].numel())
        not_finite = bad = far_off = 0
        for block, expected in zip(
            values[:, known:].split(rows, 1), self._expected[:, known:].split(rows, 1), strict=True
        ):
            got = block.to(expected.device).double()
            error = (got - expected).abs_()
            allowed = expected.abs().mul_(relative).add_(absolute)
            is_close = error <= allowed
            if not is_close.all():
                not_finite += int((~got.isfinite()).sum())
                bad += int((~is_close).sum())
                far_off += int((error > allowed + _imprecision(self.operands, expected)).sum())
        of_all = f"of {values.numel()} elements are"
        if not_finite:
            return Flaw(VerdictKind.WRONG, f"{not_finite} {of_all} NaN, infinite or unwritten")
        if far_off:
            return Flaw(VerdictKind.WRONG, f"{bad} {of_all} wrong")
        if bad:
            return Flaw(VerdictKind.IMPRECISE, f"{bad} {of_all} too imprecise")
        self._accepted.bits = bits.clone() if roundings == 1 else None
        return None


class RunningSum:
    """This is a weight gradient's output for the last tokens of its operands, as they grow.

    It sums in fp32, so it is exact only for `OperandValues.SIGNS`.
    """

    def __init__(self, operands: Operands) -> None:
        shape = operands.shape
        self._operands, self._tokens = operands, 0
        self._activations = view_activations(operands.b, shape)
        self._weights = view_weights(operands.a, shape)
        dtype = torch.float64 if shape.dtype.is_integer else torch.float32
        self._product = torch.zeros(1, shape.m, shape.n, dtype=dtype, device=operands.a.device)

    def at(self, tokens: int) -> torch.Tensor:
        """Returns the output for so many tokens. Adding a few to the last call's is cheap."""
        product, total = self._product, self._operands.shape.k
        if tokens < self._tokens:
            product.zero_()
            self._tokens = 0
        added = slice(total - tokens, total - self._tokens)
        left, right = self._activations[..., added], self._weights[..., added]
        product.baddbmm_(left.to(product.dtype), right.to(product.dtype).mT)
        self._tokens = tokens
        return _with_epilogue(product.clone(), self._operands)


def new_reference(
    shape: Shape, device: str, values: OperandValues = OperandValues.RANDOM
) -> Reference:
    """Makes random operands and their answer: on the device, or if that is full, on the host."""
    make = make_triton_operands if shape.runs_in_triton else make_operands
    try:
        return Reference(make(shape, device, values))
    except torch.cuda.OutOfMemoryError:
        return Reference(make(shape, "cpu", values))


def _answer(operands: Operands) -> torch.Tensor:
    answer = _multiply(operands, str(operands.a.device))
    # Torch's GPU product may run on the very library that is being tested.
    if answer.is_cuda and not _agrees_with_host(answer, operands):
        return _multiply(operands, "cpu")
    return answer


def _agrees_with_host(answer: torch.Tensor, operands: Operands) -> bool:
    rows, columns = (_spread(size) for size in (operands.shape.m, operands.shape.n))
    with _one_thread():
        on_host = _multiply(operands, "cpu", rows, columns)
        return torch.allclose(answer[:, rows, columns].cpu(), on_host, 1e-9, 1e-9)


def _imprecision(operands: AnyOperands, expected: torch.Tensor) -> torch.Tensor | float:
    """Returns how far beyond the tolerance an element can be through coarse rounding alone."""
    if operands.shape.out_dtype.is_integer:
        return 0.0
    typical = product_deviation(operands.shape) * operands.magnitude
    return (expected.abs() + typical) * _IMPRECISION


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keeps small work on one thread.

    Others would spin on afterwards, beside the one that times.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _spread(size: int) -> slice:
    """Picks evenly spaced lines that end on the last, since edge tiles go wrong most often."""
    step = max(1, size // _CROSS_CHECKED_LINES)
    return slice((size - 1) % step, size, step)


def _multiply(
    operands: Operands, device: str, rows: slice = slice(None), columns: slice = slice(None)
) -> torch.Tensor:
    def wide(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device).double()

    shape = operands.shape
    activations = view_activations(operands.b, shape)[:, rows]
    weights = view_weights(operands.a, shape)[:, columns]
    m, n = activations.shape[1], weights.shape[1]
    result = torch.empty(shape.batch, m, n, dtype=torch.float64, device=device)
    step = max(1, _BLOCK_ELEMENTS // (shape.k * shape.batch))
    for column in range(0, n, step):
        right = wide(weights[:, column : column + step]).mT
        for row in range(0, m, step):
            left = wide(activations[:, row : row + step])
            result[:, row : row + step, column : column + step] = left @ right
    return _with_epilogue(result, operands, rows, columns)


def _with_epilogue(
    result: torch.Tensor,
    operands: Operands,
    rows: slice = slice(None),
    columns: slice = slice(None),
) -> torch.Tensor:
    """Applies alpha, the scales, C, the bias and the activation to a product, which it changes."""

    def wide(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(result.device).to(result.dtype)

    shape = operands.shape
    if operands.alpha != 1:
        result *= operands.alpha
    if operands.scale_a is not None and operands.scale_b is not None:
        result *= wide(operands.scale_a).expand(shape.n)[columns]
        result *= wide(operands.scale_b).expand(shape.m)[rows, None]
    if operands.c is not None:
        result.add_(wide(view_matrix(operands.c, shape.d)[:, rows, columns]), alpha=shape.beta)
    if operands.bias is not None:
        result += wide(operands.bias)[columns]
    return saturated(activated(result, shape), shape.out_dtype)
