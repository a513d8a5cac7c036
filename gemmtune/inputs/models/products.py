"""Lists the GEMMs that one linear layer gives hipBLASLt, when vLLM serves it and in training."""

from dataclasses import dataclass, replace

from gemmtune.gemm import DType, Layout, Scale, Shape
from gemmtune.inputs.models.linear import Linear, Role
from gemmtune.inputs.models.quantization import Quantized, Scheme
from gemmtune.inputs.models.weight_padding import padded_form, padded_fp8_form
from gemmtune.inputs.own_fp8 import own_fp8
from gemmtune.layers import Layer

FP8_SCHEMES = (Scheme.FP8_TENSOR, Scheme.FP8_ROW, Scheme.FP8_MIXED)
MXFP4_SCHEMES = (Scheme.MXFP4, Scheme.MXFP4_WEIGHTS)
_AMD_WITH_FP8 = ("gfx94", "gfx95", "gfx117", "gfx12")
_WITH_MXFP4 = ("gfx95", "gfx1250")


@dataclass(frozen=True)
class Product:
    """One of the GEMMs that a linear layer runs, with its name in the model."""

    name: str
    layer: Layer


def runs_mxfp4(gfx: str) -> bool:
    return gfx.startswith(_WITH_MXFP4)


def why_not_hipblaslt(scheme: Scheme, method: str, gfx: str) -> str | None:
    """Says why vLLM runs such a layer outside hipBLASLt on that GPU, or returns None."""
    is_amd = gfx.startswith("gfx")
    if scheme is Scheme.FP8_BLOCK:
        return "its weights have block scales, which vLLM never gives to hipBLASLt"
    if scheme in FP8_SCHEMES and is_amd and not gfx.startswith(_AMD_WITH_FP8):
        return f"{gfx} has no fp8 GEMM"
    if scheme is Scheme.MXFP4 and runs_mxfp4(gfx):
        return f"on {gfx}, vLLM gives MXFP4 layers to aiter's kernels"
    # gfx11 and NVIDIA have kernels of vLLM's own for some MXFP4 layers.
    is_unsure = scheme in MXFP4_SCHEMES and (not is_amd or gfx.startswith("gfx11"))
    if scheme is Scheme.OTHER or is_unsure:
        return (
            f"it is quantised ({method}), and what runs depends on the GPU and vLLM's settings; "
            "a log written with HIPBLASLT_LOG_MASK=32 shows it"
        )
    return None


def served(name: str, plain: Shape, role: Role, quantized: Quantized, gfx: str) -> list[Product]:
    """Returns the products that vLLM runs for a layer. `plain` is the layer unquantised."""
    if quantized.scheme in FP8_SCHEMES:
        shape = _fp8(plain, quantized.scheme, own_fp8(gfx) or DType.FP8)
        padded = padded_fp8_form(shape, gfx) if quantized.is_padded else None
        return [Product(name, Layer.of(padded or shape))]
    # An MXFP4 weight is unpacked to 16 bits for each call. lm_head is an embedding's weight to
    # vLLM, which pads only linear layers.
    may_be_padded = quantized.scheme is Scheme.NONE and role is not Role.LOGITS
    padded = padded_form(plain, gfx) if may_be_padded else None
    # The packed form stays, since aiter's CSV can hold no other.
    products = [Product(name, Layer.of(plain))]
    if padded:
        products.append(Product(name, Layer.of(padded)))
    return products


def _fp8(plain: Shape, scheme: Scheme, fp8: DType) -> Shape:
    """Returns the GEMM that torch runs for a layer that is quantised to fp8."""
    if scheme is Scheme.FP8_TENSOR:
        return replace(plain, dtype=fp8, scale=Scale.TENSOR)
    if scheme is Scheme.FP8_ROW and plain.out_dtype is not DType.FP16:
        return replace(plain, dtype=fp8, scale=Scale.ROW)
    # torch has no such scaling, so vLLM passes ones, and applies scales and bias afterwards.
    return replace(plain, dtype=fp8, out_dtype=DType.FP32, scale=Scale.TENSOR, bias=False)


def forward_in_training(linear: Linear, plain: Shape) -> Product:
    """Returns a trainer's forward product, which uses the weight as transformers stores it."""
    return Product(
        linear.name, Layer.of(replace(plain, layout=Layout.NN) if linear.is_transposed else plain)
    )


def backward(linear: Linear, dtype: DType) -> list[Product]:
    """Returns the products for the gradients of a layer, as torch's autograd lays them out.

    A weight's gradient is stored like the weight. With beta = 1 it is added to an earlier one.
    """
    is_transposed = linear.is_transposed
    layout = Layout.TN if is_transposed else Layout.NN
    rows, columns = (linear.k, linear.n) if is_transposed else (linear.n, linear.k)
    of_inputs = Shape(1, linear.k, linear.n, dtype, dtype, layout=layout)
    of_weights = Shape(rows, columns, 1, dtype, dtype, layout=Layout.NT)
    return [
        Product(f"{linear.name} dgrad", Layer.of(of_inputs)),
        Product(f"{linear.name} wgrad", Layer.of(of_weights)),
        Product(f"{linear.name} wgrad", Layer.of(replace(of_weights, beta=1.0))),
    ]
