"""How many spares are kept, when they start, and who gets which. The children are real."""

from contextlib import suppress

import pytest

from gemmtune.fleet.processes.child import Child
from gemmtune.fleet.processes.spares import Allowance, Spares, allowance
from gemmtune.ipc.messages import Death, Proceed, Settings
from gemmtune.journal.codes import Cause
from tests.fleet.processes.waiting_role import load_until_told
from tests.support.processes import wait_until

GIB = 1 << 30


@pytest.mark.parametrize(
    ("gpus", "on_machine", "cores", "free_gib", "expected"),
    [
        (1, 1, 16, 100, Allowance(4, 14)),
        (8, 8, 96, 1000, Allowance(11, 87)),
        (8, 8, 2, 20, Allowance(5, 0)),
        (1, 1, 4, 1, Allowance(1, 2)),
        (1, 8, 96, 64, Allowance(2, 10)),  # one of a Ray node's actors
    ],
)
def test_memory_bounds_spares_and_cores_their_imports(gpus, on_machine, cores, free_gib, expected):
    assert allowance(gpus, on_machine, cores, free_gib * GIB) == expected


@pytest.fixture
def spawned():
    children = []
    yield children
    for child in children:
        with suppress(ValueError):  # it is closed already
            child.kill(Death(Cause.OUTSIDE))
            child.close(60)


@pytest.fixture
def spares(spawned, tmp_path):
    def spawn():
        spawned.append(Child(load_until_told, Settings(), tmp_path / f"{len(spawned)}.log"))
        return spawned[-1]

    return Spares(spawn)


def finish_loading(child):
    child.send(Proceed())
    wait_until(lambda: not child.is_loading)


def test_only_as_many_import_at_once_as_cores_are_idle(spares, spawned):
    def replenished():
        spares.replenish(Allowance(3, idle_cores=2), are_workers_loading=True)
        return len(spawned)

    assert replenished() == replenished() == 2
    finish_loading(spawned[1])
    assert replenished() == 3
    finish_loading(spawned[2])
    assert replenished() == 3
    assert [spares.take() for _ in range(3)] == [spawned[1], spawned[2], spawned[0]]


def test_with_no_idle_core_one_starts_after_the_workers_and_the_rest_much_later(
    spares, spawned, monkeypatch
):
    def replenished(are_workers_loading=False):
        spares.replenish(Allowance(3), are_workers_loading)
        return len(spawned)

    assert replenished(are_workers_loading=True) == 0
    assert replenished() == 1
    monkeypatch.setattr("gemmtune.fleet.processes.spares._UNHURRIED_INTERVAL_S", float("inf"))
    finish_loading(spawned[0])
    assert replenished() == 1
    monkeypatch.setattr("gemmtune.fleet.processes.spares._UNHURRIED_INTERVAL_S", 0)
    assert replenished() == replenished() == 2


def test_a_dead_spare_gets_no_gpu_and_is_not_respawned_for_ever(spares, spawned):
    spares.replenish(Allowance(1, 1), False)
    spawned[0].kill(Death(Cause.OUTSIDE))
    wait_until(spawned[0].has_ended)
    spares.replenish(Allowance(1, 1), False)
    assert len(spawned) == 1
    assert spares.take() is spawned[1]
