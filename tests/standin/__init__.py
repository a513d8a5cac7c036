"""A stand-in HIP runtime beneath the real libhipblaslt, for machines with no AMD GPU.

    python -m tests.standin --arch gfx1201 --gpus 8 --fault abort=MT64x64 -- COMMAND...

`build` fetches Debian's library, compiles `runtime/` and has `tables/` make what Debian lacks;
`__main__` hands its options to the runtime as STANDIN_* variables. No GPU code runs: results are
computed on the host from the kernel arguments, and times come from a model.
"""


class StandinUnavailable(Exception):
    """This machine cannot provide the stand-in; the message says why."""
