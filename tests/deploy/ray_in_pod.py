"""The two `ray` commands that cannot run as they are outside a pod. Takes their arguments."""

import os
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.autoscaler._private.kuberay import node_provider
from ray.scripts import scripts


def worker(arguments):
    """`ray start` joins no cluster on loopback, so add a node as `ray.cluster_utils` does."""
    given = scripts.start.make_context("start", arguments).params
    names = "num_cpus num_gpus node_manager_port object_store_memory"
    ports = {"min_worker_port": 0, "max_worker_port": 0}
    settings = {name: given[name] for name in names.split()} | ports
    Node(RayParams(gcs_address=given["address"], node_ip_address="127.0.0.1", **settings))
    signal.pause()


def autoscaler(arguments):
    """Ray's own, which looks for its service account at a fixed path."""
    node_provider.IN_CLUSTER_TOKEN_PATH = f"{os.environ['ACCOUNT']}/token"
    node_provider.IN_CLUSTER_CA_CERT_PATH = f"{os.environ['ACCOUNT']}/ca.crt"
    scripts.kuberay_autoscaler(arguments)


if __name__ == "__main__":
    {"start": worker, "kuberay-autoscaler": autoscaler}[sys.argv[1]](sys.argv[2:])
