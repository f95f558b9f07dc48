import os
import tempfile
from pathlib import Path

import pytest

from tests.deploy.kube import api_server
from tests.deploy.programs import unavailable


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    if not (data := os.environ.get("STEPCREDIT_TEST_DATA")):
        unavailable("STEPCREDIT_TEST_DATA does not name a folder with KubeRay's RayCluster CRD")
    crd = Path(data, "kuberay", "ray.io_rayclusters.yaml").resolve()
    with api_server(tmp_path_factory.mktemp("kubernetes"), crd) as kube:
        yield kube


@pytest.fixture(scope="module")
def short_folder():
    """Ray's sockets need a short path."""
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder:
        yield Path(folder)
