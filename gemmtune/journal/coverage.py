"""Which range serves each token count of a layer."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from gemmtune.gemm import Shape
from gemmtune.journal.records import Covered
from gemmtune.sizes import Sizes

MAX_COVERED_M = 1 << 17  # more tokens than any server takes in one step


def covered_layer(shape: Shape) -> Shape | None:
    """The shape with m=1, if its operands for fewer tokens are the first rows of those for more."""
    return None if shape.transposes_b or shape.batch > 1 else replace(shape, m=1)


@dataclass
class Coverage:
    by_layer: dict[Shape, list[tuple[Covered, Sizes]]] = field(default_factory=dict)
    outdated: dict[Shape, int] = field(default_factory=dict)  # how many of a layer's first ranges
    # By layer and kernel id: the sizes whose latest range dates from that kernel's quarantine.
    chosen_without: dict[Shape, dict[str, Sizes]] = field(default_factory=dict)

    def add(self, record: Covered, quarantined: Collection[str]) -> None:
        layer, sizes = replace(record.shape, m=1), Sizes.of_runs(record.sizes)
        self.by_layer.setdefault(layer, []).append((record, sizes))
        lacking = self.chosen_without.get(layer, {})
        lacking = {kernel: left for kernel, each in lacking.items() if (left := each - sizes)}
        lacking |= {kernel: lacking.get(kernel, Sizes()) | sizes for kernel in quarantined}
        self.chosen_without[layer] = lacking

    def outdate(self, layer: Shape) -> None:
        self.outdated[layer] = len(self.by_layer.get(layer, ()))

    def records(self) -> Iterator[Covered]:
        return (record for ranges in self.by_layer.values() for record, _ in ranges)

    def ever_covered(self, layer: Shape) -> Sizes:
        return reduce(or_, (sizes for _, sizes in self.by_layer[layer]))

    def serving(
        self, layer: Shape, is_usable: Callable[[Covered], bool], but: Sizes, only_current: bool
    ) -> list[tuple[Covered, Sizes]]:
        """Each usable range with the sizes that no later one has taken from it."""
        found, taken, start = [], but, self.outdated.get(layer, 0) * only_current
        for record, sizes in reversed(self.by_layer.get(layer, [])[start:]):
            if (left := sizes - taken) and is_usable(record):
                found.append((record, left))
                taken |= left
        return found[::-1]
