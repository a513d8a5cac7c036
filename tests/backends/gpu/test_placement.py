import pytest

from gemmtune.backends.gpu.placement import Region

MIB, LINE = 1 << 20, 4 << 30


class ScriptedMemory:
    def __init__(self, *addresses):
        self.upcoming, self.held = list(addresses), {}

    def allocate(self, size_bytes):
        address = self.upcoming.pop(0)
        self.held[address] = size_bytes
        return address

    def free(self, address):
        del self.held[address]

    def free_bytes(self):
        return 64 << 30


@pytest.mark.parametrize("bad_address", [LINE - 32 * MIB, LINE, LINE - 66 * MIB])
def test_region_moves_off_a_4_gib_line_and_has_slack_at_both_ends(bad_address):
    clear_address = LINE + 512 * MIB
    memory = ScriptedMemory(bad_address, clear_address)
    region = Region(memory)

    region.grow_to(64 * MIB)

    assert list(memory.held) == [clear_address]
    assert clear_address < region.address < clear_address + memory.held[clear_address] - 64 * MIB


def test_region_settles_for_a_line_when_no_try_avoids_one():
    memory = ScriptedMemory(*(LINE * n for n in range(1, 50)))
    Region(memory).grow_to(64 * MIB)
    assert len(memory.held) == 1 and memory.upcoming
