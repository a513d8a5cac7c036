"""One call in hipBLASLt's log: a hipblaslt-bench command (mask 32) or a YAML line (mask 64)."""

import re
from dataclasses import dataclass

from gemmtune.formats.call import DEFAULT_BIAS, Call
from gemmtune.formats.text.cells import MAX_DIMENSION
from gemmtune.formats.text.errors import quoted
from gemmtune.gemm import Layout, Scale

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# A value may be absent, or a negative number.
_FLAG = re.compile(r"\s--?([A-Za-z]\w*)(?:[\s=]+(?!--|-[A-Za-z])(\S+))?", re.ASCII)
_PAIR = re.compile(r"""[\s,]["']?(\w+)["']?\s*:\s*["']?([^\s,"'}]*)""", re.ASCII)
_WORD = re.compile(r"[\w.+-]{1,40}", re.ASCII)

# f8_r and bf8_r keep their names until the GPU is known: see fp8.py.
_TYPES = {
    "bf16_r": "bfloat16",
    "f16_r": "float16",
    "f32_r": "float32",
    "f64_r": "float64",
    "f8_fnuz_r": "float8_e4m3fnuz",
    "bf8_fnuz_r": "float8_e5m2fnuz",
    "i8_r": "int8",
    "i32_r": "int32",
    "f32_c": "complex64",
    "f64_c": "complex128",
}
_OFF = frozenset(("0", "false", "none", "0.000000", "0.0"))
# Releases have logged a switch, then a letter (scalar, vector), then a number.
_SCALES = {
    **dict.fromkeys(("0", "false"), Scale.NONE),
    **dict.fromkeys(("1", "true", "s"), Scale.TENSOR),
    **dict.fromkeys(("2", "v"), Scale.ROW),
}
_SWITCHES = {
    "gradient": "gradient epilogues",
    "use_e": "an auxiliary output",
    "scalealpha_vector": "a vector of alphas",
    "scalec": "a scale on C",
    "scaled": "a scale on D",
    "scalee": "a scale on E",
    "amaxd": "an amax output",
    "swizzleb": "shuffled activations",
    "batch_mode": "batches given as pointers",
    "betai": "a complex beta",
}
# These choose or time a solution, or matter only with a switch above.
_IGNORED = frozenset(
    (
        *("api_method", "algo_method", "solution_index", "solution_name", "kernel_name"),
        *("splitk", "wgm", "flush", "rotating", "cold_iters", "iters", "any_stride"),
        *("print_kernel_info", "use_gpu_timer", "initialization", "requested_solution"),
        *("alpha", "alphai", "scale_type", "bias_source", "aux_type", "lde", "stride_e"),
        *("activation_arg1", "activation_arg2"),
    )
)


@dataclass(frozen=True)
class Logged:
    call: Call
    count: int
    unknown_fields: tuple[str, ...]  # those that are switched on


def parse_command(text: str) -> Logged:
    """Raises ValueError if the line is torn or mixed with another."""
    flags = _FLAG.findall(_COLOUR.sub("", text).lower())
    return _Fields([(name, value or "true") for name, value in flags]).logged()


def parse_yaml(text: str) -> Logged:
    if not text.endswith("}"):
        raise ValueError("it has no closing brace")
    return _Fields(_PAIR.findall(_COLOUR.sub("", text).lower())).logged()


class _Fields:
    """Each field is taken out as it is read, so the unknown ones remain."""

    def __init__(self, pairs: list[tuple[str, str]]) -> None:
        self._values = dict(pairs)
        has_repeats = len(self._values) < len(pairs)
        # A grouped GEMM repeats its sizes, once for each member.
        self._is_grouped = self._is_on("grouped_gemm")
        if has_repeats and not self._is_grouped:
            raise ValueError("it has a field twice")

    def logged(self) -> Logged:
        n, m, k = self._size("m"), self._size("n"), self._size("k")
        a_type, b_type, c_type, d_type = (self._type(f"{name}_type") for name in "abcd")
        lda, ldb, ldc, ldd = (self._size(f"ld{name}") for name in "abcd")
        batch = self._size("batch_count", "1")
        *strides, stride_c, stride_d = (self._number(f"stride_{name}", "0") for name in "abcd")
        bias_type = self._type("bias_type", DEFAULT_BIAS)
        scale, extras = self._scale()
        extras += self._extras()
        if (c_type, ldc) != (d_type, ldd) or (batch > 1 and stride_c != stride_d):
            extras.append("a C unlike D")
        call = Call(
            *(m, n, k, a_type, b_type, d_type),
            bias_type=bias_type if self._is_on("bias_vector") else None,
            scale=scale,
            preshuffled=self._is_on("swizzlea"),
            layout=Layout(self._transpose("transa") + self._transpose("transb")),
            lds=(lda, ldb, ldd),
            batch=batch,
            strides=(*strides, stride_d),
            extras=tuple(extras),
        )
        count = self._number("call_count", "1")
        unknown = sorted(self._values.keys() - _IGNORED)
        return Logged(call, count, tuple(name for name in unknown if self._is_on(name)))

    def _scale(self) -> tuple[Scale, list[str]]:
        modes = (self._word(name, "0") for name in ("scalea", "scaleb"))
        scale_a, scale_b = map(_SCALES.get, modes)
        if scale_a is None or scale_b is None:
            return Scale.NONE, ["block scales"]
        if scale_a is not scale_b:
            return Scale.NONE, [f"unlike scales (A: {scale_a.value}, B: {scale_b.value})"]
        return scale_a, []

    def _extras(self) -> list[str]:
        extras = ["grouped GEMM"] * self._is_grouped
        if (compute := self._word("compute_type").removeprefix("c_")) != "f32_r":
            extras.append(f"the compute type {compute}")
        if (beta := self._real("beta")) != 0:
            extras.append(f"beta = {beta:g}")
        if (activation := self._word("activation_type", "none")) != "none":
            extras.append(f"a fused {activation}")
        return extras + [meaning for name, meaning in _SWITCHES.items() if self._is_on(name)]

    def _is_on(self, name: str) -> bool:
        return self._values.pop(name, "0") not in _OFF

    def _word(self, name: str, default: str | None = None) -> str:
        value = self._values.pop(name, default)
        if value is None:
            raise ValueError(f"it has no {name}")
        if not _WORD.fullmatch(value):
            raise ValueError(f"{name} is {quoted(value)}")
        return value

    def _type(self, name: str, default: str | None = None) -> str:
        value = self._word(name, default)
        return _TYPES.get(value, value)

    def _transpose(self, name: str) -> str:
        value = self._word(name)
        if value not in ("n", "t", "c"):
            raise ValueError(f"{name} is {quoted(value)}; expected N or T")
        return "N" if value == "n" else "T"  # conjugating a real matrix does nothing

    def _number(self, name: str, default: str | None = None) -> int:
        value = self._word(name, default)
        if not value.isdigit():
            raise ValueError(f"{name} is {quoted(value)}; expected a whole number")
        return int(value)

    def _size(self, name: str, default: str | None = None) -> int:
        value = self._number(name, default)
        if value > MAX_DIMENSION:
            raise ValueError(f"{name} is {value}; expected at most {MAX_DIMENSION}")
        return value

    def _real(self, name: str) -> float:
        value = self._word(name)
        try:
            return float(value)
        except ValueError:
            raise ValueError(f"{name} is {quoted(value)}; expected a number") from None
