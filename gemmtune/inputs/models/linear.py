"""Describes a model's layers as one rank holds them, before types and token counts."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from gemmtune.gemm import DType

_UP_TO_THE_BLOCK = re.compile(
    r"^(.*\.\d+\.(?=\D)|model\.)?((self_attn|mlp|feed_forward|block_sparse_moe)\.)?"
)


class Role(Enum):
    """This is what a linear layer does, which decides its token counts and its quantisation."""

    PROJECTION = auto()  # the only role that quantisation touches by default
    ROUTER = auto()
    INDEXER_KEYS = auto()  # vLLM keeps them in 16 bits, whatever the checkpoint holds
    LOGITS = auto()


@dataclass(frozen=True)
class Linear:
    """This is one rank's share of a linear layer, with `n` outputs and `k` inputs."""

    module: str  # its name in the checkpoint; for a fused layer, that of the first part
    n: int
    k: int
    biases: tuple[bool, ...] = (False,)  # the forms in which it runs on some rank
    role: Role = Role.PROJECTION
    dtype: DType | None = None  # None for the model's
    out_dtype: DType | None = None
    fused_name: str = ""  # vLLM's, in place of the last part of `module`
    is_transposed: bool = False  # transformers stores it as [k, n], as for GPT-2

    @property
    def name(self) -> str:
        """Returns the layer's name without its block's, so it is the same in every block."""
        parent, dot, leaf = _UP_TO_THE_BLOCK.sub("", self.module).rpartition(".")
        return parent + dot + (self.fused_name or leaf)


@dataclass(frozen=True)
class Experts:
    """These are the routed experts of one layer. A size is 0 if the config does not give it."""

    module: str
    count: int
    chosen: int  # for each token
    hidden: int
    width: int  # over all ranks
    activation: str
    is_gated: bool = True
    weighs_inputs: bool = False  # the router's weight is applied before the expert, not after

    @property
    def weights_per_token(self) -> int:
        """Returns how many weights one token is multiplied by, over all ranks."""
        return self.chosen * self.hidden * self.width * (3 if self.is_gated else 2)


Part = Linear | Experts
