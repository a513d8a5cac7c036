import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmtune.fault_address import explain, fault_address, topology_node
from gemmtune.fleet.processes.evidence import find_fault
from gemmtune.gemm import Buffer, LaunchSetup, Placement
from gemmtune.journal.codes import Cause

A, B = Buffer("A", 0x7F00_1000_0000, 4096), Buffer("B", 0x7F00_2000_0000, 8192)
SCENE = LaunchSetup(16, Placement.PAGE_END, (A, B))
GENERATIONS = [
    "Memory access fault by GPU node-{node} on address {address:#x}. Reason: Page not present.",
    "Memory access fault by GPU node-{node} (Agent handle: 0x55d0) on address {address:#x}"
    "(may not be exact address). Reason: Unknown.",
    ":0:rocdevice.cpp :3905: 5 us:  Memory Fault Error [host: {host}, GPU index: 0, "
    "faulting addr: {address:#x}, kernel: Cijk]",
    "[host: {host}, GPU index: 0, faulting addr: {address:#x}, kernel: Cijk]",
]


def line_at(address):
    return GENERATIONS[1].format(node=2, address=address)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        (A.address - 4096, "4096 bytes before the start of A"),
        (A.address + 4095, "inside A, 4095 bytes from its start"),
        (A.address + 4096, "0 bytes past the end of A"),
        (B.address + 8192 + 512, "512 bytes past the end of B"),
    ],
)
def test_address_is_placed_by_its_nearest_buffer(address, words):
    assert explain(line_at(address), SCENE) == f"{address:#x} lies {words}"


@pytest.mark.parametrize("address", [0x7F0300000000, 0x7FBE00014000, 0x7F0800018000])
def test_addresses_from_the_public_report_are_put_at_a_4_gib_line(address):
    words = explain(line_at(address), SCENE)
    assert f"{address % 2**32} bytes above a 4 GiB line" in words and " of " not in words


def test_what_cannot_be_placed_says_so():
    assert explain(line_at(A.address), None).endswith("in no known buffer")
    assert explain("fault on address (nil). Reason", SCENE) == "the address is null"
    assert explain("hipErrorIllegalAddress", SCENE) is None


@given(
    generation=st.sampled_from(GENERATIONS),
    address=st.integers(1, 2**64 - 1),
    node=st.integers(0, 99),
    host=st.text("az09.-", max_size=20).map("private{}".format),
    noise=st.tuples(st.text(), st.text()),
)
def test_any_fault_line_gives_its_address_amid_any_noise(generation, address, node, host, noise):
    line = generation.format(node=node, address=address, host=host)

    found = find_fault(f"{noise[0]}\n{line}\n{noise[1]}")

    assert found.cause is Cause.MEMORY_FAULT and "private" not in found.message
    assert fault_address(found.message) == address
    assert topology_node(found.message) == (node if "node-" in generation else None)
    assert explain(found.message, SCENE).startswith(f"{address:#x} lies ")


@given(st.sampled_from(GENERATIONS), st.integers(0, 140), st.text(max_size=5))
def test_torn_line_is_a_memory_fault_or_nothing(generation, length, tail):
    torn = generation.format(node=2, address=A.address, host="h")[:length] + tail
    if found := find_fault(torn):
        assert found.cause is Cause.MEMORY_FAULT
        assert (explain(found.message, SCENE) is None) == (fault_address(found.message) is None)


@pytest.mark.parametrize(("lines_away", "is_hinted"), [(0, True), (1, True), (3, False)])
def test_32_bit_arithmetic_is_suggested_only_within_its_reach(lines_away, is_hinted):
    address = (A.address // 2**32 + lines_away) * 2**32 + 0x4000
    assert ("32-bit" in explain(line_at(address), SCENE)) == is_hinted
