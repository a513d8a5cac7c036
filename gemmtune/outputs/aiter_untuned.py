"""Writes shapes as aiter's untuned CSV."""

from collections.abc import Iterable, Iterator

from gemmtune.gemm import Layout, Scale, Shape
from gemmtune.outputs.aiter_rows import TORCH_NAMES

HEADER = "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle"


def why_not_held(shape: Shape, scale: Scale) -> str | None:
    """Why the shape's row would read back as another, where scaleAB means `scale`."""
    lacks = {
        f"the {shape.layout.value} layout": shape.layout is not Layout.TN,
        "padded leading dimensions": shape.lda or shape.ldb or shape.ldd,
        "a batch": shape.batch > 1,
        f"{shape.scale.value} scales without --scale {shape.scale.value}": (
            shape.scale not in (Scale.NONE, scale)
        ),
    }
    found = [what for what, applies in lacks.items() if applies]
    return f"aiter's CSV cannot hold {' or '.join(found)}" if found else None


def untuned_lines(shapes: Iterable[Shape]) -> Iterator[str]:
    """The caller leaves out the shapes that the CSV cannot hold."""
    yield HEADER
    for shape in shapes:
        yield (
            f"{shape.m},{shape.n},{shape.k},{shape.bias},{TORCH_NAMES[shape.dtype]},"
            f"{TORCH_NAMES[shape.out_dtype]},{shape.scale is not Scale.NONE},{shape.preshuffled}"
        )
