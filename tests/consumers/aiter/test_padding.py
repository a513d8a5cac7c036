"""Against aiter's own compiled padding, by brute force."""

from collections import defaultdict

import pytest

from gemmtune.consumers.aiter.padding import lookup_order, serving_row
from gemmtune.consumers.served_calls import served_sizes
from gemmtune.gemm import Layout
from gemmtune.sizes import sizes_in
from tests.real_aiter.shared import shared_aiter
from tests.support import shape

LARGEST_ROW = 16_384


def routed_sizes(row):
    return list(sizes_in(served_sizes(row).runs))


def tried_by_aiter(sizes, n):
    fine, coarse = (shared_aiter().padded_m(sizes, n, 128, level) for level in (0, 1))
    return dict(zip(sizes, zip(sizes, fine, coarse, strict=True), strict=True))


@pytest.mark.parametrize("n", [4096, 4097])
def test_samples_are_the_ends_and_an_odd_one_of_the_sizes_that_a_row_serves(n):
    served = defaultdict(list)
    for m, tried in tried_by_aiter(range(1, LARGEST_ROW + 1), n).items():
        assert lookup_order(m, n) == tried
        for row in set(tried) - {m}:
            served[row].append(m)

    for row in range(1, LARGEST_ROW + 1):
        samples, sizes = list(served_sizes(shape(row, n)).samples), served[row]
        assert samples[:1] + samples[-1:] == sizes[:1] + sizes[-1:], row
        assert set(samples) <= set(sizes) and any(m % 2 for m in samples) == any(
            m % 2 for m in sizes
        )
        if row % 128 == 0 or row < 300:
            assert [m for m in routed_sizes(shape(row, n)) if m <= LARGEST_ROW] == sizes


def test_a_row_that_serves_all_larger_sizes_is_asked_about_up_to_a_long_context():
    assert routed_sizes(shape(8192, 4097))[-3:] == [65_536, 131_071, 131_072]


def test_row_for_16_hides_the_row_for_4():
    assert [serving_row(m, 64, {4, 16}) for m in (3, 4, 5, 17)] == [16, 4, 16, None]


def test_shape_that_aiter_never_looks_up_serves_no_other_size():
    assert not served_sizes(shape(64, layout=Layout.NT))
