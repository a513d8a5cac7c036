"""Writes the records that no stand-in run gives, through the released package's own classes.

`regenerate` runs this with that package on the path, so the imports name its modules, not today's.
"""

import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from gemmtune.gemm import (
    Buffer,
    Device,
    DType,
    Identity,
    Placement,
    Scale,
    Scene,
    Shape,
    Solution,
    kernel_id,
)

# By name, so that no tool which renames today's modules or classes touches them.
records = import_module("gemmtune.outcomes")
store = import_module("gemmtune.journal.store")
aiter_package = import_module("gemmtune.inputs.aiter_package")
Cause = import_module("gemmtune.worker.messages").Cause

TIME = "2026-01-01T00:00:00Z"
MIB = 1 << 20
IDENTITY = Identity("hipblaslt", "AMD Instinct MI300X", "gfx942", 304, "1.0.0", "0123456789abcdef")
GPU = Device(0, "0000:05:00.0", IDENTITY.model, "gfx942", 304)
REMOTE_GPU = replace(GPU, number=1, address="0000:26:00.0", node="node-b")
TORCH = records.TorchBuild(
    "2.9.0+rocm6.4",
    {"PT_VERSION": "2.9.0", "HIPBLASLT_VERSION": "100000-abc", "GCN_ARCH_NAME": "gfx942"},
    "6.4.43482",
)
SCENE = Scene(15, Placement.PAGE_END, (Buffer("B", 0x7F0300000000 - 3840, 3840),))
FAULT_LINE = (
    "Memory access fault by GPU node-2 (Agent handle: 0x1) on address 0x7f0300000000. "
    "Reason: Page not present or supervisor privilege."
)
SHIPPED_HEADER = (
    "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,"
    "libtype,solidx,splitK,us,kernelName,err_ratio,tflops,bw"
)


def shape(m: int, **more) -> Shape:
    return replace(Shape(m, 512, 128, DType.BF16, DType.BF16), **more)


def solution(index: int) -> Solution:
    return Solution(index, f"solution_{index}", f"kernel_{index}")


def tuned(its_shape: Shape, index: int, **more):
    usual = {
        "default": solution(1),
        "default_time_us": 8.0,
        "default_workspace_bytes": 0,
        "audit_wanted": True,
        "torch": TORCH,
    }
    return records.Tuned(its_shape, GPU, solution(index), 4.0, **(usual | more))


def quarantined(index: int, cause, phase="launch", signal=None, message="", **more):
    labelled = {"recurrence": records.Recurrence.REPRODUCED} | more
    evidence = cause.value, phase, signal, message, TIME
    return records.Quarantined(shape(16), REMOTE_GPU, solution(index), *evidence, **labelled)


def install_aiter(aiter: Path) -> str:
    """Only an export that merges with aiter's rows shows the timings against aiter."""
    key = "gfx942,304,{},512,128,False,torch.bfloat16,torch.bfloat16,False,False"
    rows = [f"{key.format(m)},asm,3,0,0.5,theirs,0.0,1.0,1.0" for m in (32, 64, 128, 256)]
    (aiter / "configs").mkdir(parents=True)
    (aiter / "configs/bf16_tuned_gemm.csv").write_text("\n".join([SHIPPED_HEADER, *rows, ""]))
    (aiter / "tuned_gemm.py").write_text('# Never imported. set_index(["gfx"])\n')
    return aiter_package.tables_fingerprint(aiter)


def results(tables: str) -> list:
    smaller = (records.Pick(solution(21), 5.0, 40 * MIB), records.Pick(solution(22), 6.0, 0))
    fp8 = {"dtype": DType.FP8_FNUZ, "scale": Scale.ROW}
    return [
        tuned(shape(32), 10, rivalry=records.Rivalry(4.0, 6.0, tables)),
        tuned(shape(64), 11, rivalry=records.Rivalry(4.0, 3.0, tables)),
        tuned(shape(128), 12, why_no_rivalry="aiter raised RuntimeError: no kernel for it"),
        tuned(shape(256), 13, rivalry=records.Rivalry(4.0, 6.0, "earlier tables")),
        tuned(shape(512), 20, workspace_bytes=100 * MIB, lean=smaller, slower_at={481: 1.25}),
        tuned(shape(16, **fp8), 14, audit_wanted=False, audit_left_out="all, because it was off"),
        tuned(shape(16, preshuffled=True), 15, effort=records.Effort.QUICK),
        tuned(shape(16, lda=192, batch=2), 16, avoided=(kernel_id("kernel_30"),)),
        tuned(shape(16, bias=True), 17, default=None, default_time_us=None, torch=None),
    ]


def write(output: Path) -> None:
    rows = results(install_aiter(output.parent / "site/aiter"))
    in_hand = shape(16)
    shapes = (*(row.shape for row in rows), in_hand)
    run_files = import_module("gemmtune.journal.files").RunFiles.of(output)
    with store.open_journal(run_files) as journal:
        journal.adopt(IDENTITY)
        for record in (
            records.Started(TIME, shapes, boot_id="first"),
            *rows,
            records.Taken(in_hand),
            records.Started(TIME, shapes, boot_id="second"),
            records.Taken(in_hand),
            records.Launching(in_hand, REMOTE_GPU, solution(30), SCENE),
            records.Started(TIME, shapes, skipped=2, boot_id="third"),
            quarantined(30, Cause.MACHINE_DOWN, scene=SCENE),
            quarantined(31, Cause.RESET, signal="SIGABRT", message="GPU Hang"),
            quarantined(32, Cause.ILLEGAL_INSTRUCTION, "load", recurrence=None),
            quarantined(33, Cause.SEGFAULT, signal="SIGSEGV", remembered=True),
            quarantined(34, Cause.EXIT, message="exit status 1"),
            quarantined(35, Cause.MEMORY_FAULT, "audit", "SIGABRT", FAULT_LINE, scene=SCENE),
            records.Retired(REMOTE_GPU, Cause.ECC.value),
            records.Taken(in_hand),
            records.Launching(in_hand, GPU, solution(36), Scene(16, Placement.ROTATING)),
        ):
            journal.append(record)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
