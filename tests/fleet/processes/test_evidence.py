"""The lines that ROCr and HIP have printed over the years."""

import signal

import pytest

from gemmtune.fleet.processes.evidence import cause_of_exit, find_fault
from gemmtune.ipc.messages import Death
from gemmtune.journal.codes import Cause

AGENT = "GPU node-2 (Agent handle: 0x55d0c4a01000)"
ACCESS = f"Memory access fault by {AGENT} on address"
PREFIX = ":0:rocdevice.cpp            :2984: 53892590555 us: [pid:41    tid:0x7f1] "
QUEUE = f"{PREFIX}Callback: Queue 0x7f2a00 aborting with error : HSA_STATUS_ERROR_"
LINES = {
    Cause.MEMORY_FAULT: [
        "Memory access fault by GPU node-1 on address 0x1000. Reason: Page not present.",
        f"{ACCESS} 0x7f0300000000. Reason: Unknown.",
        f"{ACCESS} (nil)(may not be exact address). Reason: Write access to a read-only page.",
        f"{QUEUE}MEMORY_APERTURE_VIOLATION: The agent attempted to access memory. code: 0x29",
        f"{QUEUE}MEMORY_FAULT: Agent attempted to access an inaccessible address. code: 0x2b",
        ":0:rocdevice.cpp:3675: Memory Fault Error [GPU index: 0, faulting addr: 0x7, kernel: C]",
        "[GPU index: 0, faulting addr: 0x75dc2643c000, kernel: Cijk_Alik]",
        "Warning: Queue error - HSA_STATUS_ERROR_MEMORY_FAULT",
        "hipErrorIllegalAddress: an illegal memory access was encountered",
        "cudaErrorMisalignedAddress: misaligned address",
    ],
    Cause.ECC: [
        f"{ACCESS} 0x1000. Reason: DRAM ECC failure.",
        f"{ACCESS} 0x1000. Reason: SRAM ECC failure.",
        f"HW Exception by {AGENT} reason :ECC",
    ],
    Cause.RESET: [
        f"HW Exception by {AGENT} reason :GPU Hang",
        f"{ACCESS} 0x1000. Reason: Generic hang recovery.",
        f"{PREFIX}HW Exception Error",
    ],
    Cause.ILLEGAL_INSTRUCTION: [f"{QUEUE}ILLEGAL_INSTRUCTION: The agent attempted. code: 0x2a"],
    Cause.OUT_OF_MEMORY: [
        f"{PREFIX}Callback: Queue 0x7f Aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES: "
        "The runtime failed to allocate. Code: 0x1008 Available Free mem : 12 MB"
    ],
    Cause.EXCEPTION: [
        f"{QUEUE}EXCEPTION: An HSAIL operation resulted in a hardware exception. code: 0x1016",
        "hipErrorLaunchFailure: unspecified launch failure",
    ],
    Cause.EXIT: [
        f"{QUEUE}INVALID_ISA: The instruction set architecture is invalid. code: 0x100f",
        "Memory critical error by agent node-0 (Agent handle: 0x1) on address 0x2. Reason: In use.",
        "Queue at 0x7f2a00 inactivated due to async error:",
    ],
}
CHATTER = "worker 41 on GPU 0\nGPU core dump failed\nVGPU(0x1) hang analysis:\n"


@pytest.mark.parametrize(("cause", "line"), [(c, line) for c in LINES for line in LINES[c]])
def test_fault_line_is_found_among_others(cause, line):
    assert find_fault(f"{CHATTER}{line}\n{CHATTER}") == Death(cause, line)


def test_other_output_is_no_fault():
    assert find_fault(CHATTER) is None


def test_sign_of_a_bad_card_outweighs_an_earlier_memory_fault():
    text = f"{LINES[Cause.MEMORY_FAULT][1]}\n{LINES[Cause.ECC][2]}\n"
    assert find_fault(text).cause is Cause.ECC


def test_host_name_is_left_out():
    found = find_fault("Memory Fault Error [host: secret-7, GPU index: 0, faulting addr: 0x7]")
    assert found.message == "Memory Fault Error [GPU index: 0, faulting addr: 0x7]"


@pytest.mark.parametrize(
    ("exit_code", "cause"),
    [
        (-signal.SIGKILL, Cause.OUTSIDE),
        (-signal.SIGTERM, Cause.OUTSIDE),
        (-signal.SIGSEGV, Cause.SEGFAULT),
        (-signal.SIGABRT, Cause.EXIT),
        (int(signal.SIGKILL), Cause.EXIT),
        (0, Cause.EXIT),
    ],
)
def test_silent_end_is_read_from_its_exit_code(exit_code, cause):
    assert cause_of_exit(exit_code) is cause
