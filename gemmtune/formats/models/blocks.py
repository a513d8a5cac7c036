"""The parts that models share, fused and split over ranks as vLLM does it."""

from dataclasses import dataclass
from enum import Enum, auto

from gemmtune.formats.models.config import Config
from gemmtune.gemm import DType

_VOCABULARY_PADDING = 64


class Role(Enum):
    PROJECTION = auto()  # the only role that quantisation touches by default
    ROUTER = auto()
    LOGITS = auto()
    ROUTED_EXPERTS = auto()


@dataclass(frozen=True)
class Linear:
    """One rank's part of a layer."""

    module: str  # its name in the checkpoint; for a fused layer, that of the first part
    n: int
    k: int
    biases: tuple[bool, ...] = (False,)  # the forms in which it runs on some rank
    role: Role = Role.PROJECTION
    dtype: DType | None = None  # None for the model's
    out_dtype: DType | None = None


@dataclass(frozen=True)
class Blocks:
    config: Config
    tp: int

    @property
    def hidden(self) -> int:
        return self.config.size("hidden_size")

    def share(self, total: int, what: str) -> int:
        if total % self.tp:
            raise ValueError(f"--tp {self.tp} does not divide {what} ({total}), as vLLM requires")
        return total // self.tp

    def row_parallel(self, module: str, k: int, bias: bool) -> Linear:
        # Only rank 0 adds the bias, since the ranks' outputs are summed.
        biases = (True, False) if bias and self.tp > 1 else (bias,)
        return Linear(module, self.hidden, k, biases)

    def attention(
        self, qkv_bias: bool = False, out_bias: bool = False, has_kv: bool = True
    ) -> list[Linear]:
        all_heads = self.config.size("num_attention_heads")
        head_size = self.config.size("head_dim", max(1, self.hidden // all_heads))
        heads = self.share(all_heads, "the attention heads")
        all_kv_heads = self.config.size("num_key_value_heads", all_heads)
        # With more ranks than KV heads, each rank holds a copy of one.
        is_copied = self.tp % all_kv_heads == 0
        kv_heads = 1 if is_copied else self.share(all_kv_heads, "the key-value heads")
        width = (heads + 2 * kv_heads * has_kv) * head_size
        return [
            Linear("self_attn.q_proj", width, self.hidden, (qkv_bias,)),
            self.row_parallel("self_attn.o_proj", heads * head_size, out_bias),
        ]

    def latent_attention(self) -> list[Linear]:
        size = self.config.size
        heads = self.share(size("num_attention_heads"), "the attention heads")
        plain, rotary, value = map(size, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
        kv_rank, q_width = size("kv_lora_rank"), heads * (plain + rotary)
        # Every rank computes the whole of the low-rank projections.
        if q_rank := self.config.count("q_lora_rank"):
            inputs = [
                Linear("self_attn.q_a_proj", q_rank + kv_rank + rotary, self.hidden),
                Linear("self_attn.q_b_proj", q_width, q_rank),
            ]
        else:
            inputs = [
                Linear("self_attn.q_proj", q_width, self.hidden),
                Linear("self_attn.kv_a_proj_with_mqa", kv_rank + rotary, self.hidden),
            ]
        return [
            *inputs,
            Linear("self_attn.kv_b_proj", heads * (plain + value), kv_rank),
            self.row_parallel("self_attn.o_proj", heads * value, bias=False),
        ]

    def mlp(self, size: int | None = None, module: str = "mlp", bias: bool = False) -> list[Linear]:
        width = self.share(size or self.config.size("intermediate_size"), f"the size of {module}")
        return [
            Linear(f"{module}.gate_proj", 2 * width, self.hidden, (bias,)),
            self.row_parallel(f"{module}.down_proj", width, bias),
        ]

    def experts(
        self, bias: bool = False, dtype: DType | None = None, out_dtype: DType | None = None
    ) -> list[Linear]:
        """The router, which no rank splits, and the experts that it chooses among."""
        key = self.config.first_of("n_routed_experts", "num_local_experts", "num_experts")
        count = self.config.size(key)
        return [
            Linear("mlp.gate", count, self.hidden, (bias,), Role.ROUTER, dtype, out_dtype),
            Linear("mlp.experts", count, self.hidden, role=Role.ROUTED_EXPERTS),
        ]

    def logits(self) -> Linear:
        padded = -(-self.config.size("vocab_size") // _VOCABULARY_PADDING) * _VOCABULARY_PADDING
        width = self.share(padded, "the padded vocabulary")
        return Linear("lm_head", width, self.hidden, role=Role.LOGITS)
