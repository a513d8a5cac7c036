"""Splits layers over the ranks of a tensor-parallel group, as vLLM does."""

from dataclasses import dataclass

_VOCABULARY_PADDING = 64


@dataclass(frozen=True)
class Ranks:
    """This is a tensor-parallel group of `count` GPUs. Its methods give one rank's sizes."""

    count: int
    is_training: bool = False

    def share(self, total: int, what: str) -> int:
        """Returns one rank's part of a size, or raises a ValueError that calls the size `what`."""
        if total % self.count:
            raise ValueError(
                f"--tp {self.count} does not divide {what} ({total}), as vLLM requires"
            )
        return total // self.count

    def kv_heads(self, total: int) -> int:
        """Returns one rank's KV heads. With more ranks than heads, each holds a copy of one."""
        return 1 if self.count % total == 0 else self.share(total, "the key-value heads")

    def biases_of_summed_output(self, bias: bool) -> tuple[bool, ...]:
        """Returns whether the ranks run a layer whose K is split with a bias, without, or both.

        Only rank 0 adds the bias of such a layer.
        """
        return (True, False) if bias and self.count > 1 else (bias,)

    def vocabulary(self, size: int) -> int:
        """Returns one rank's rows of lm_head, after padding."""
        if self.is_training and self.count == 1:
            return size  # a trainer pads it only to split it
        return self.share(round_up(size, _VOCABULARY_PADDING), "the padded vocabulary")


def round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple
