"""What is tuned (a shape), what can run it (a solution), and where (a device)."""

import hashlib
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache


class DType(Enum):
    """An element type. The value is its name in torch."""

    BF16 = "bfloat16"
    FP16 = "float16"
    FP32 = "float32"
    FP8 = "float8_e4m3fn"
    FP8_FNUZ = "float8_e4m3fnuz"

    @property
    def size_bytes(self) -> int:
        return 4 if self is DType.FP32 else 2 if self in (DType.BF16, DType.FP16) else 1

    @property
    def is_fp8(self) -> bool:
        return self.size_bytes == 1


class Scale(Enum):
    """How the two inputs are scaled: not at all, by one number each, or by one a row."""

    NONE = "none"
    TENSOR = "tensor"
    ROW = "row"


class Layout(Enum):
    """The BLAS transposes of A (weights) and B (activations). A linear layer is TN."""

    TN = "TN"
    NN = "NN"
    NT = "NT"
    TT = "TT"


@dataclass(frozen=True)
class Matrix:
    """How one operand lies in memory: column-major, sizes in elements."""

    dtype: DType
    rows: int
    columns: int
    ld: int
    batch: int

    @property
    def batch_stride(self) -> int:
        return self.ld * self.columns

    @property
    def elements(self) -> int:
        return self.batch_stride * self.batch

    @property
    def size_bytes(self) -> int:
        return self.elements * self.dtype.size_bytes


@dataclass(frozen=True)
class Shape:
    """out[m, n] = activations[m, k] @ weights[n, k].T, with m, n and k as aiter names them.

    The library sees the swapped product: A is the weights, B the activations, and D has n rows.
    A leading dimension of None means packed.
    """

    m: int
    n: int
    k: int
    dtype: DType
    out_dtype: DType
    bias: bool = False
    scale: Scale = Scale.NONE
    preshuffled: bool = False
    layout: Layout = Layout.TN
    lda: int | None = None
    ldb: int | None = None
    ldd: int | None = None
    batch: int = 1

    def __post_init__(self) -> None:
        if min(self.m, self.n, self.k, self.batch) < 1:
            raise ValueError("m, n, k and batch must be positive")
        if self.lda is self.ldb is self.ldd is None:
            return
        for name, matrix in (("lda", self.a), ("ldb", self.b), ("ldd", self.d)):
            if matrix.ld < matrix.rows:
                raise ValueError(f"{name} is {matrix.ld}; expected at least {matrix.rows}")
            if matrix.ld == matrix.rows:
                # One spelling for "packed", so that equal shapes compare equal.
                object.__setattr__(self, name, None)

    def __hash__(self) -> int:
        # Nearly as telling as all the fields, and far faster: enums are hashed in Python.
        return hash((self.m, self.n, self.k, self.bias, self.batch))

    @property
    def transposes_a(self) -> bool:
        return self.layout.value[0] == "T"

    @property
    def transposes_b(self) -> bool:
        return self.layout.value[1] == "T"

    @property
    def a(self) -> Matrix:
        rows, columns = (self.k, self.n) if self.transposes_a else (self.n, self.k)
        return Matrix(self.dtype, rows, columns, self.lda or rows, self.batch)

    @property
    def b(self) -> Matrix:
        rows, columns = (self.m, self.k) if self.transposes_b else (self.k, self.m)
        return Matrix(self.dtype, rows, columns, self.ldb or rows, self.batch)

    @property
    def d(self) -> Matrix:
        return Matrix(self.out_dtype, self.n, self.m, self.ldd or self.n, self.batch)

    @property
    def bias_dtype(self) -> DType:
        """How the library reads a bias whose type it is not told."""
        return DType.BF16 if self.dtype.is_fp8 and self.out_dtype is DType.FP32 else self.out_dtype

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batch

    @property
    def size_bytes(self) -> int:
        return self.a.size_bytes + self.b.size_bytes + self.d.size_bytes

    @property
    def is_plain_linear(self) -> bool:
        """One packed TN product, which is all that aiter's key can describe."""
        return (
            self.layout is Layout.TN and self.batch == 1 and not (self.lda or self.ldb or self.ldd)
        )

    @property
    def layer(self) -> "Shape":
        """Equal for shapes that differ only in m. They tend to share their best solutions."""
        return replace(self, m=1, ldb=None)

    def __str__(self) -> str:
        words = [f"M={self.m} N={self.n} K={self.k} {self.dtype.value}->{self.out_dtype.value}"]
        optional = {
            "bias": self.bias,
            f"{self.scale.value}-scaled": self.scale is not Scale.NONE,
            "preshuffled": self.preshuffled,
            self.layout.value: self.layout is not Layout.TN,
            f"ld={self.a.ld},{self.b.ld},{self.d.ld}": self.lda or self.ldb or self.ldd,
            f"batch={self.batch}": self.batch > 1,
        }
        return " ".join(words + [word for word, applies in optional.items() if applies])


@lru_cache(maxsize=1 << 16)
def kernel_id(kernel: str) -> str:
    """A short name for a kernel, the same in every run. It is also its id in the quarantine."""
    return hashlib.sha256(kernel.encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Solution:
    """A kernel with its launch settings. The index means something in one library build only."""

    index: int
    name: str
    kernel: str


# Indices of solutions that divide the work alike, so that the first hints at the speed of all.
Family = tuple[int, ...]


class Placement(Enum):
    """Where the operands of a launch lie."""

    ROTATING = "rotating"  # while timing
    PLAIN = "plain"  # with slack all round
    PAGE_END = "page-end"  # each ends at an unmapped page
    PAGE_START = "page-start"  # each starts at one
    ACROSS_LINE = "across-4gib"  # each lies across a multiple of 4 GiB
    ABOVE_LINE = "above-4gib"  # each starts on one


@dataclass(frozen=True)
class Buffer:
    name: str
    address: int
    size_bytes: int


@dataclass(frozen=True)
class LaunchSetup:
    """The circumstances of a launch: enough to explain a fault in it, and to repeat it."""

    m: int  # in the audit this may differ from the shape's
    placement: Placement
    buffers: tuple[Buffer, ...] = ()


Scene = LaunchSetup  # its first name, which programs may still use


@dataclass(frozen=True)
class Device:
    """One GPU, or one core for the CPU backend."""

    number: int  # its position among the devices that the user's masks leave visible
    address: str  # PCI address, or the core's number
    model: str
    gfx: str
    cu_num: int
    node: str = ""  # on a cluster. Two machines have the same PCI addresses

    def __str__(self) -> str:
        kind = "core" if self.gfx == "cpu" else "GPU"
        return f"{kind} {self.number} ({self.address})" + (self.node and f" of {self.node}")


@dataclass(frozen=True)
class Identity:
    """What must stay the same for results to belong together."""

    backend: str
    model: str
    gfx: str
    cu_num: int
    library_version: str
    library_fingerprint: str
