"""This module makes random operands for vLLM's Triton kernels, and routes tokens to experts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

import torch

from gemmtune.backends.operands import product_deviation, random_signs, random_values
from gemmtune.backends.triton_products import Operand, operands_of, products_of
from gemmtune.gemm import OperandValues, RoutedExperts, Shape

_DRAWN_TOKENS = 2053  # whose routes are repeated; a prime, so that no tile size divides it


class TokenSpread(Enum):
    """Says how tokens spread over the experts."""

    EVEN = "even"
    SKEWED = "skewed"  # by Zipf's law, so a few experts get most tokens and many get none
    MIXED = "mixed"  # the two take turns from token to token


@dataclass(frozen=True)
class TritonOperands:
    """These are the inputs of one call, by name. Each is its memory, padding included."""

    shape: Shape
    memory: Mapping[str, torch.Tensor]
    magnitude = 1.0  # as in `Operands`

    def view(self, operand: Operand) -> torch.Tensor:
        return viewed(self.memory[operand.name], operand)

    def first_tokens(self, tokens: int) -> "TritonOperands":
        return self._cut(tokens, lambda memory, count: memory[:count])

    def last_tokens(self, tokens: int) -> "TritonOperands":
        return self._cut(tokens, lambda memory, count: memory[-count:])

    def _cut(
        self, tokens: int, part: Callable[[torch.Tensor, int], torch.Tensor]
    ) -> "TritonOperands":
        shape = self.shape.with_m(tokens)
        operands = operands_of(shape)
        cut = {name: part(each, operands[name].elements) for name, each in self.memory.items()}
        return TritonOperands(shape, cut)


def viewed(memory: torch.Tensor, operand: Operand) -> torch.Tensor:
    """Views an operand's memory in its sizes, without its padding."""
    padded = memory.view(operand.padded_sizes)
    return padded[..., : operand.sizes[-1]] if operand.row_padding else padded


def make_triton_operands(shape: Shape, device: str, values: OperandValues) -> TritonOperands:
    """Makes the same random operands at every call.

    No two neighbouring scales are alike, since equal ones would hide a K tile that spans blocks.
    """
    has_signs, memory = values is OperandValues.SIGNS, {}
    generator = torch.Generator(device).manual_seed(0)
    for place, product in enumerate(products_of(shape)):
        k = product.activations.sizes[-1]
        deviation = math.sqrt(product_deviation(shape) / math.sqrt(k))
        for seed, each in enumerate((product.weights, product.activations), 1 + 2 * place):
            if has_signs:
                size = 2.0 ** round(math.log2(deviation))
                memory[each.name] = random_signs(each.dtype, each.elements, seed, size, device)
            else:
                memory[each.name] = random_values(
                    each.dtype, each.elements, seed, deviation, device
                )
        for factors in (product.weight_scales, product.activation_scales, product.route_weights):
            if factors:
                drawn = torch.rand(factors.elements, generator=generator, device=device)
                # Powers of two keep a sum of signs exact.
                exact = torch.where(drawn < 0.5, 0.5, 1.0)
                memory[factors.name] = exact if has_signs else 0.4 + 0.5 * drawn
        if shape.experts and product.routes:
            routes = draw_routes(shape.experts, shape.m, TokenSpread.MIXED)
            memory[product.routes.name] = routes.flatten().to(device)
    return TritonOperands(shape, memory)


def draw_routes(
    experts: RoutedExperts, tokens: int, spread: TokenSpread, seed: int = 0
) -> torch.Tensor:
    """Returns each token's distinct experts. This GPU has those numbered below `experts.count`."""
    drawn = _drawn_routes(experts.total, experts.chosen, spread, seed)
    return drawn[:tokens].repeat(-(-tokens // _DRAWN_TOKENS), 1)[:tokens]


@lru_cache(maxsize=12)
def _drawn_routes(total: int, chosen: int, spread: TokenSpread, seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    chances = torch.ones(_DRAWN_TOKENS, total)
    if spread is not TokenSpread.EVEN:
        step = 2 if spread is TokenSpread.MIXED else 1
        chances[::step] = 1 / (1 + torch.randperm(total, generator=generator))
    return torch.multinomial(chances, chosen, generator=generator).int()
