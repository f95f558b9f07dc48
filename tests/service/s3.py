"""SeaweedFS as an S3 server on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile

import pytest

from tests.ports import free_port
from tests.support import wait_for

_KEYS = {"accessKey": "tester", "secretKey": "not-a-real-secret"}


@contextlib.contextmanager
def s3_server(folder):
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "needs SeaweedFS's weed on the PATH"
        )
    identity = {"name": "tester", "credentials": [_KEYS], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = "master", "volume", "filer", "s3"
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = {name: free_port() for name in names}
    with (
        tempfile.TemporaryDirectory() as sockets,
        (folder / "log").open("w") as log,
        pytest.MonkeyPatch.context() as patch,
    ):
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": f"{sockets}/filer",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.localSocket": f"{sockets}/s3",
            "s3.port.iceberg": 0,
        }
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": _KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": _KEYS["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
            try:
                wait_for(lambda: _make_bucket(server, ports["s3.port"]))
                yield "s3://bucket"
            finally:
                server.kill()


def _make_bucket(server, port):
    import s3fs

    assert server.poll() is None, "weed has exited"
    with contextlib.suppress(OSError):
        socket.create_connection(("127.0.0.1", port)).close()
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir("bucket")
        return True
    return False
