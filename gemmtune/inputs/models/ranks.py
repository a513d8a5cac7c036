"""How vLLM splits layers over the ranks of a tensor-parallel group."""

from dataclasses import dataclass

_VOCABULARY_PADDING = 64


@dataclass(frozen=True)
class Ranks:
    count: int
    is_training: bool = False

    def share(self, total: int, what: str) -> int:
        if total % self.count:
            raise ValueError(
                f"--tp {self.count} does not divide {what} ({total}), as vLLM requires"
            )
        return total // self.count

    def kv_heads(self, total: int) -> int:
        """With more ranks than KV heads, each rank holds a copy of one."""
        return 1 if self.count % total == 0 else self.share(total, "the key-value heads")

    def biases_of_summed_output(self, bias: bool) -> tuple[bool, ...]:
        """Only rank 0 adds the bias of a layer whose K is split."""
        return (True, False) if bias and self.count > 1 else (bias,)

    def vocabulary(self, size: int) -> int:
        if self.is_training and self.count == 1:
            return size  # a trainer pads it only to split it
        return self.share(round_up(size, _VOCABULARY_PADDING), "the padded vocabulary")


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
