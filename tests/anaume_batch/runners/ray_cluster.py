"""Runs a Ray head with no CPUs and two workers that claim a GPU each, and prints where they are, for test_ray.py."""

import json
import signal

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster, loopback = Cluster(), {"node_ip_address": "127.0.0.1"}
    notice_losses_soon = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=notice_losses_soon, **loopback)
    raylets = [
        cluster.add_node(num_cpus=1, num_gpus=1, **loopback).all_processes["raylet"][0].process.pid for _ in range(2)
    ]
    print("Started", json.dumps({"address": cluster.address, "raylets": raylets}), flush=True)
    signal.pause()
