"""Holds a GEMM as a source describes it, which may be more than a Shape can say."""

from dataclasses import dataclass

from gemmtune.gemm import Activation, DType, Layout, Matrix, Scale, Shape

DEFAULT_BIAS = "default"  # as a bias type: the one that the library assumes

_DTYPES = {dtype.value: dtype for dtype in DType}


class UntunableError(Exception):
    """The call is sound, but no Shape describes it."""


@dataclass(frozen=True)
class Call:
    """A call is one GEMM as a source gives it, before we know whether it can be tuned.

    m, n and k are aiter's, as in Shape. Types go by their names in torch.
    """

    m: int
    n: int
    k: int
    a_type: str
    b_type: str
    out_type: str
    bias_type: str | None = None
    scale: Scale = Scale.NONE
    preshuffled: bool = False
    layout: Layout = Layout.TN
    lds: tuple[int, ...] | None = None  # of A, B and D; None if packed
    batch: int = 1
    strides: tuple[int, int, int] | None = None  # None if the source does not give them
    beta: float = 0.0
    activation: Activation = Activation.NONE
    extras: tuple[str, ...] = ()  # features that only its format has, and that we lack

    @property
    def _extents(self) -> tuple[tuple[int, int], ...]:
        """Returns the rows and columns of A, B and D as they are stored."""
        first, second = self.layout.value
        a = (self.k, self.n) if first == "T" else (self.n, self.k)
        b = (self.m, self.k) if second == "T" else (self.k, self.m)
        return a, b, (self.n, self.m)

    @property
    def _packed_lds(self) -> tuple[int, ...]:
        return tuple(rows for rows, _ in self._extents)

    @property
    def usable_lds(self) -> tuple[int, ...]:
        """Returns the leading dimensions of A, B and D, with that of a lone column made valid.

        Nothing steps over a lone column, so torch records any ld for it, often 1.
        """
        if self.lds is None:
            return self._packed_lds
        return tuple(
            max(ld, rows) if columns == 1 else ld
            for ld, (rows, columns) in zip(self.lds, self._extents, strict=True)
        )

    def shape(self) -> Shape:
        """Returns the call as a Shape, or raises UntunableError with what stands in the way."""
        lds = self.usable_lds
        types = [self.a_type, self.b_type, self.out_type]
        if self.bias_type and self.bias_type != DEFAULT_BIAS:
            types.append(self.bias_type)
        unknown = [name for name in dict.fromkeys(types) if name not in _DTYPES]
        _refuse_if_any([*unknown, *self.extras, *self._memory_obstacles(lds)])
        shape = Shape(
            m=self.m,
            n=self.n,
            k=self.k,
            dtype=_DTYPES[self.a_type],
            out_dtype=_DTYPES[self.out_type],
            bias=self.bias_type is not None,
            scale=self.scale,
            preshuffled=self.preshuffled,
            layout=self.layout,
            lda=lds[0],
            ldb=lds[1],
            ldd=lds[2],
            batch=self.batch,
            beta=self.beta,
            activation=self.activation,
            b_dtype=None if self.b_type == self.a_type else _DTYPES[self.b_type],
            bias_type=_DTYPES.get(self.bias_type or DEFAULT_BIAS),
            strides=self.strides,
        )
        _refuse_if_any(shape.unsupported_mixes)
        return shape

    def _memory_obstacles(self, lds: tuple[int, ...]) -> list[str]:
        """Returns what makes the sizes or the strides impossible to run, if anything does."""
        if min(self.m, self.n, self.k, self.batch) == 0:
            return ["an empty product"]
        if any(ld < rows for ld, (rows, _) in zip(lds, self._extents, strict=True)):
            return ["a leading dimension below the number of rows"]
        if self.batch > 1 and self.strides:
            output = Matrix(DType.FP32, self.n, self.m, lds[2], self.batch, self.strides[2])
            if output.overlaps_itself:
                return ["a batch whose outputs overlap"]
        return []

    def __str__(self) -> str:
        inputs = "*".join(dict.fromkeys((self.b_type, self.a_type)))
        words = [f"M={self.m} N={self.n} K={self.k} {inputs}->{self.out_type}"]
        if self.bias_type:
            words.append("bias")
        if self.scale is not Scale.NONE:
            words.append(f"{self.scale.value}-scaled")
        if self.preshuffled:
            words.append("preshuffled")
        if self.layout is not Layout.TN:
            words.append(self.layout.value)
        if self.usable_lds != self._packed_lds:
            words.append(f"ld={_joined(self.usable_lds)}")
        if self.batch != 1:
            words.append(f"batch={self.batch}")
        if self.batch > 1 and self.strides:
            words.append(f"strides={_joined(self.strides)}")
        if self.beta:
            words.append(f"beta={self.beta:g}")
        if self.activation is not Activation.NONE:
            words.append(self.activation.value)
        return " ".join(words)


def _refuse_if_any(obstacles: list[str]) -> None:
    if obstacles:
        raise UntunableError("gemmtune does not tune " + " or ".join(obstacles))


def _joined(numbers: tuple[int, ...]) -> str:
    return ",".join(map(str, numbers))
