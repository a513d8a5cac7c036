"""This module calls vLLM's own launchers, with the settings and the tensors that we choose."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from gemmtune.backends.operands import torch_dtype
from gemmtune.backends.protocol import UnsupportedShapeError
from gemmtune.backends.triton_products import Operand, products_of
from gemmtune.gemm import DType, Scale, Shape
from gemmtune.machine.vllm_package import BLOCK_FP8_MODULE, EXPERTS_MODULE
from gemmtune.vllm_kernels import TILE_KEYS, USUAL_KEYS, LaunchSettings
from gemmtune.vllm_plugin import block_fp8_file_name

Tensors = Mapping[str, torch.Tensor]  # by the names of the operands
# It gets the kernel, the grid, and the launch's arguments by position and by name.
OnLaunch = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], object]


class VllmLauncher(ABC):
    """This is vLLM's way to launch one layer's kernel."""

    module_name: str
    kernel_name: str

    def __init__(self, layer_shape: Shape) -> None:
        self._shape, self._block = layer_shape, list(layer_shape.scale_block or ())
        self._module = import_vllm(self.module_name)
        if not hasattr(getattr(self._module, self.kernel_name), "run"):
            raise UnsupportedShapeError("vLLM found no GPU for Triton, and has switched it off")

    @abstractmethod
    def file_name(self) -> str:
        """Returns the name of the file in which vLLM looks for this layer's settings."""

    @abstractmethod
    def default_settings(self, tokens: int) -> LaunchSettings:
        """Returns what vLLM launches with: its shipped file's nearest entry, or its default."""

    def grouped_slots(self, routes: torch.Tensor | None, tile_m: int, is_checked: bool) -> Any:
        """Returns what `launch` needs to know of the routes, for tiles of so many rows."""
        return None

    @abstractmethod
    def launch(self, tensors: Tensors, settings: LaunchSettings, grouped_slots: Any) -> None:
        """Launches every product of the layer, on torch's current stream."""

    @contextmanager
    def intercepting(self, on_launch: OnLaunch) -> Iterator[None]:
        """Has each launch of the kernel call the function in its place."""
        intercepted = _Intercepted(getattr(self._module, self.kernel_name), on_launch)
        with replaced(self._module, self.kernel_name, intercepted):
            yield


class _Intercepted:
    def __init__(self, kernel: Any, on_launch: OnLaunch) -> None:
        self._kernel, self._on_launch = kernel, on_launch

    def __getitem__(self, grid: Any) -> Callable[..., object]:
        return lambda *given, **named: self._on_launch(self._kernel, grid, given, named)


class BlockFp8Launcher(VllmLauncher):
    """Launches the GEMM that has block scales."""

    module_name, kernel_name = BLOCK_FP8_MODULE, "_w8a8_triton_block_scaled_mm"

    def file_name(self) -> str:
        shape, device = self._shape, self._module.get_device_name_as_file_name()
        return block_fp8_file_name(shape.n, shape.k, device, self._block)

    def default_settings(self, tokens: int) -> LaunchSettings:
        # The default is written inside the launcher, so only a launch tells it.
        (product,) = products_of(self._shape.with_m(tokens))
        named: dict[str, Any] = {}
        with self.intercepting(lambda kernel, grid, given, its_named: named.update(its_named)):
            self._multiply({each.name: _without_memory(each) for each in product.operands})
        shape = self._shape
        shipped = self._module.get_w8a8_block_fp8_configs(shape.n, shape.k, *self._block) or {}
        keys = set(USUAL_KEYS).union(*shipped.values())
        return {key: value for key, value in named.items() if key in keys}

    def launch(self, tensors: Tensors, settings: LaunchSettings, grouped_slots: Any) -> None:
        output, attributes = tensors["D"], vars(tensors["B"])

        def give_output_once(*sizes: object, **options: object) -> torch.Tensor:
            del attributes["new_empty"]
            return output

        # The launcher allocates its output by this method, which is our one way to place it.
        attributes["new_empty"] = give_output_once
        by_tokens = {1: dict(settings)}
        with replaced(self._module, "get_w8a8_block_fp8_configs", lambda *layer: by_tokens):
            if self._multiply(tensors).data_ptr() != output.data_ptr():
                raise UnsupportedShapeError("this vLLM's launcher does not let us place its output")

    def _multiply(self, tensors: Tensors) -> torch.Tensor:
        inputs = (tensors[name] for name in ("B", "A", "scale B", "scale A"))
        block, out_dtype = self._block, torch_dtype(self._shape.out_dtype)
        output: torch.Tensor = self._module.w8a8_triton_block_scaled_mm(*inputs, block, out_dtype)
        return output


class ExpertsLauncher(VllmLauncher):
    """Launches both products of routed experts, as vLLM's `TritonExperts` does."""

    module_name, kernel_name = EXPERTS_MODULE, "fused_moe_kernel"

    def __init__(self, layer_shape: Shape) -> None:
        super().__init__(layer_shape)
        assert layer_shape.experts is not None
        self._experts, self._products = layer_shape.experts, products_of(layer_shape)
        self._types = "fp8_w8a8" if layer_shape.dtype.is_fp8 else None

    def file_name(self) -> str:
        layer = self._experts.count, self._shape.n, self._types, self._block
        return str(self._module.get_config_file_name(*layer))

    def default_settings(self, tokens: int) -> LaunchSettings:
        weights = (each.weights.sizes for each in self._products)
        settings: LaunchSettings = self._module.try_get_optimal_moe_config(
            *weights, self._experts.chosen, self._types, tokens, block_shape=self._block or None
        )
        return settings

    def grouped_slots(self, routes: torch.Tensor | None, tile_m: int, is_checked: bool) -> Any:
        """A server skips the slots of other GPUs' experts. A check has them set to zero."""
        assert routes is not None
        experts, own_numbers = self._experts, None
        if experts.count < experts.total:
            own_numbers = torch.arange(experts.total, dtype=torch.int32, device=routes.device)
            own_numbers[experts.count :].fill_(-1)
        return self._module._prepare_expert_assignment(
            routes,
            {TILE_KEYS[0]: tile_m},
            len(routes),
            experts.chosen,
            experts.total,
            own_numbers,
            block_shape=self._block or None,
            ignore_invalid_experts=own_numbers is not None and not is_checked,
        )

    def launch(self, tensors: Tensors, settings: LaunchSettings, grouped_slots: Any) -> None:
        def tensor_of(operand: Operand | None) -> torch.Tensor | None:
            return tensors[operand.name] if operand else None

        shape, language = self._shape, self._module.tl
        for product, slots_a_row in zip(self._products, (self._experts.chosen, 1), strict=True):
            self._module.invoke_fused_moe_triton_kernel(
                *map(tensor_of, (product.activations, product.weights, product.output)),
                *map(tensor_of, (product.activation_scales, product.weight_scales)),
                tensor_of(product.route_weights),
                *grouped_slots,
                product.route_weights is not None and self._experts.weighs_outputs,
                slots_a_row,
                dict(settings),
                compute_type=language.float16 if shape.dtype is DType.FP16 else language.bfloat16,
                use_fp8_w8a8=shape.dtype.is_fp8,
                use_int8_w8a8=False,
                use_int8_w8a16=False,
                use_int4_w4a16=False,
                per_channel_quant=shape.scale is Scale.ROW,
                block_shape=self._block or None,
            )


def import_vllm(name: str) -> ModuleType:
    try:
        return import_module(name)
    except Exception as error:
        text = f"vLLM cannot be imported: {type(error).__name__}: {error}"
        raise UnsupportedShapeError(text.partition("\n")[0]) from error


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _without_memory(operand: Operand) -> torch.Tensor:
    return torch.empty(operand.sizes, dtype=torch_dtype(operand.dtype), device="meta")
