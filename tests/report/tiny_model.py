"""A model of ten blocks, with times that are easy to add up."""

from dataclasses import replace

from gemmtune.journal.records import Default
from gemmtune.layers import Layer, Model, ModelLayer
from tests.exports.journals import solution, tuned
from tests.support import shape

# By N and M: the default's time and ours.
TIMES_US = {
    64: {1: (8, 4), 64: (10, 5), 8192: (100, 50)},
    256: {1: (8, 8), 64: (10, 8), 8192: (100, 100)},
    1024: {1: (4, 1), 64: (40, 22)},
}


def tiny_model(name="tiny", reach=0.75, routed_share=0.0):
    layers = (("qkv_proj", 64, 10), ("o_proj", 256, 10), ("lm_head", 1024, 1))
    found = (ModelLayer(Layer.of(shape(1, n)), layer, calls) for layer, n, calls in layers)
    return Model(name, tuple(found), reach, routed_share)


def timed(each, default_us, tuned_us):
    return replace(tuned(each, 1, time_us=tuned_us), default=Default(solution(5), default_us, 0))


def tiny_rows():
    return [timed(shape(m, n), *us) for n, by_m in TIMES_US.items() for m, us in by_m.items()]
