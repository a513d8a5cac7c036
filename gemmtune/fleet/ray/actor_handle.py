"""Holds the supervisor's end of one actor."""

import itertools
import pickle
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gemmtune.fleet.ray.actor import DeviceActor, ToActor
from gemmtune.fleet.ray.free_devices import NodeDevice
from gemmtune.gemm import Device, Identity

# Left alone, Ray narrows one mask, and which depends on its release and on the vendor's library
# that it finds. With the node's masks intact, a worker narrows them as in a local run.
_KEEP_MASKS = {
    f"RAY_EXPERIMENTAL_NOSET_{name}_VISIBLE_DEVICES": "1" for name in ("CUDA", "HIP", "ROCR")
}
_RemoteActor: Any = ray.remote(DeviceActor)


class ActorHandle:
    """Starts the actor for one device, and keeps one call to it open at all times.

    That call's answer, or Ray's error, goes to `deliver`, on any thread.
    """

    def __init__(
        self,
        node_device: NodeDevice,
        is_cpu: bool,
        deliver: Callable[["ActorHandle", "Future[Any]"], None],
    ) -> None:
        self.node_device, self.asked_at = node_device, time.monotonic()
        self.is_placed = False  # a GPU that another job holds gets its actor only once it is free
        self.device: Device | None = None
        self.identity: Identity | None = None
        self.has_joined = False
        self._deliver, self._numbers = deliver, itertools.count()
        self._actor = _RemoteActor.options(
            num_cpus=int(is_cpu),
            num_gpus=int(not is_cpu),
            max_concurrency=2,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_device.node.id, soft=False),
            runtime_env={"env_vars": _KEEP_MASKS},
            enable_task_events=False,
        ).remote()
        self._ask(self._actor.release)

    def post(self, order: ToActor) -> None:
        self._actor.post.remote(next(self._numbers), pickle.dumps(order))

    def collect(self) -> None:
        """Asks for the actor's next messages, without waiting for them."""
        self._ask(self._actor.collect)

    def close(self) -> None:
        ray.kill(self._actor)

    def _ask(self, method: Any) -> None:
        self._question = method.remote()  # Ray drops the answer with the last reference
        self._question.future().add_done_callback(lambda answer: self._deliver(self, answer))
