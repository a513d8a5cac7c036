"""The cluster's own bookkeeping, with no Ray running."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.ray import cluster
from gemmtune.ipc.messages import Death, Settings
from gemmtune.journal.codes import Cause
from tests.journal.records import GPU, IDENTITY


@pytest.mark.parametrize("is_restarted", [True, False])
def test_wait_for_a_device_is_bounded_when_only_retired_gpus_remain(monkeypatch, is_restarted):
    monkeypatch.setattr(cluster.Cluster, "_watch_nodes", lambda self: None)
    monkeypatch.setattr(cluster, "NODE_WAIT_S", 0)
    fleet = cluster.Cluster(Settings(), None, IDENTITY, lambda text: None)
    fleet._joined[GPU] = Mock()
    fleet._deaths.note(GPU, Death(Cause.ECC))
    assert [device for device, _ in fleet.events()] == [GPU]
    if is_restarted:
        fleet.start(GPU)
    fleet.events()

    ending = pytest.raises(UnusableDeviceError, match="no free, matching device")
    with nullcontext() if is_restarted else ending:
        assert fleet.events() == []
