import pytest

from gemmtune.backends.cublaslt.solutions import Config, _families, _Kernels, useful_splits
from tests.support import shape


@pytest.mark.parametrize(
    ("sizes", "splits"),
    [
        ((1, 128, 4096), (8, 16)),
        ((1056, 128, 4096), (2, 3, 4)),
        ((64, 1280, 8192), (4, 8)),
        ((2048, 8192, 8192), ()),
        ((1, 128, 256), ()),
    ],
)
def test_splits_are_those_that_about_fill_the_gpu(sizes, splits):
    assert useful_splits(shape(*sizes), processors=132) == splits


def families_of(configs):
    families = _families([_Kernels(configs, reductions=[], swizzles=range(1))], splits=())
    return [list(map(Config.unpack, family)) for family in families]


def test_a_tiles_family_starts_with_its_smallest_clusters():
    configs = [Config(66, 15, cluster=size, custom=custom) for custom in (0, 1) for size in (2, 9)]
    (family,) = families_of(configs)
    assert [(each.cluster, each.custom) for each in family] == [(2, 0), (2, 1), (9, 0), (9, 1)]


def test_kernels_without_a_tile_do_not_speak_for_each_other():
    configs = [Config(13, custom=custom) for custom in range(3)]
    assert families_of(configs) == [[config] for config in configs]
