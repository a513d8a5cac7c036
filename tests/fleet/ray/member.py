"""This script joins the Ray cluster at ADDRESS as a node NAME with GPUS, until it is killed.

`ray start --address` refuses to run with Ray confined to loopback, and otherwise seeks a route to
a public address. So this starts a node as Ray's own `cluster_utils` does.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    address, name, gpus = sys.argv[1:]
    parameters = RayParams(
        gcs_address=address,
        node_ip_address="127.0.0.1",
        node_name=name,
        num_cpus=0,
        num_gpus=int(gpus),
        resources={"TPU": 0},
        object_store_memory=80 << 20,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        include_log_monitor=False,
    )
    node = Node(parameters, head=False, spawn_reaper=False)
    print("Ray runtime started", flush=True)
    signal.pause()
