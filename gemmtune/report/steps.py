"""The GEMM time of one step of a model, with the library's defaults and with ours."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gemmtune.gemm import Shape
from gemmtune.journal.records import Tuned
from gemmtune.journal.state import State
from gemmtune.layers import Layer, Model, ModelLayer, token_count
from gemmtune.report.wording import share_text

_LARGEST_DECODING = 512  # tokens; vLLM captures no larger graph
_TYPICAL_TOKENS = {"decoding": 64, "prefill": 8192, "training": 8192}


@dataclass(frozen=True)
class Step:
    kind: str  # decoding, prefill or training
    tokens: int
    default_us: float
    tuned_us: float

    @property
    def saved(self) -> float:
        """As a share of the default's time."""
        return 1 - self.tuned_us / self.default_us


@dataclass(frozen=True)
class ModelGain:
    model: Model
    steps: list[Step]  # ascending; only where every layer has a result

    @classmethod
    def of(cls, model: Model, state: State) -> "ModelGain":
        asked = defaultdict(list)
        for shape in state.started.shapes if state.started else ():
            asked[Layer.of(shape)].append(token_count(shape))
        layers = _one_form_each(model.layers)
        is_training = any(each.layer.is_weight_gradient for each in layers)
        steps = []
        for tokens in sorted({m for each in layers for m in asked[each.layer]}):
            shapes = [(_shape_in_step(each, tokens, asked[each.layer]), each) for each in layers]
            found = [(state.result(shape), layer.calls) for shape, layer in shapes]
            rows = [(row, calls) for row, calls in found if row and _is_compared(row, state)]
            if len(rows) == len(found):
                serving = "decoding" if tokens <= _LARGEST_DECODING else "prefill"
                # An unsafe default has no time, so it counts as no gain.
                default_us = sum((row.default_time_us or row.time_us) * n for row, n in rows)
                tuned_us = sum(row.time_us * n for row, n in rows)
                steps.append(
                    Step("training" if is_training else serving, tokens, default_us, tuned_us)
                )
        return cls(model, steps)

    @property
    def typical_steps(self) -> list[Step]:
        """One of each kind, chosen by its token count alone."""
        return [
            min(steps, key=lambda step: abs(math.log(step.tokens / typical)))
            for kind, typical in _TYPICAL_TOKENS.items()
            if (steps := [step for step in self.steps if step.kind == kind])
        ]


def out_of_reach(model: Model) -> str | None:
    reach, routed = model.reach, model.routed_share
    if reach is None:
        return None
    dense = "none" if reach == 1 else share_text(1 - reach)
    if routed is None:
        return f"{dense} of its dense GEMM work, and any routed experts"
    if not routed:
        return f"{dense} of its GEMM work"
    whole = share_text(1 - reach * (1 - routed))
    return f"{whole} of its GEMM work; routed experts do {share_text(routed)}"


def layers_by_shape(models: Iterable[Model]) -> dict[Layer, ModelLayer]:
    return {each.layer: each for model in models for each in model.layers}


def layer_of(shape: Shape, layers: dict[Layer, ModelLayer]) -> ModelLayer | None:
    return layers.get(Layer.of(shape))


def _one_form_each(layers: Iterable[ModelLayer]) -> list[ModelLayer]:
    """A GEMM may be tuned padded and packed, or with and without bias or beta, but runs one way."""

    def gemm(layer: ModelLayer) -> tuple[object, ...]:
        shape = layer.layer.one_token
        return layer.name, shape.m, shape.n, shape.k, shape.dtype, shape.layout

    return list({gemm(layer): layer for layer in layers}.values())


def _is_compared(row: Tuned, state: State) -> bool:
    """A row that was only verified says nothing about the gain."""
    default = row.default
    return bool(
        default
        and (
            default.time_us
            or default.flaw
            or not state.table.may_serve(row.shape, default.solution)
        )
    )


def _shape_in_step(use: ModelLayer, tokens: int, asked: list[int]) -> Shape:
    # lm_head runs once, on one position of each request, and a chunk of prefill has few requests.
    if use.calls == 1 and asked and (tokens > max(asked) or len(asked) == 1):
        return use.layer.at(min(asked))
    return use.layer.at(tokens)
