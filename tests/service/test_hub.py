"""What the commands tell a model hub, and what they make of its answer."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import run_cli

COMMANDS = [["demo"], ["demo", "--dry-run"], ["study", "examples/studies/errand.yaml"]]


class EmptyHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_the_hub_is_asked_for_the_model_and_gets_no_telemetry(command, hub, tmp_path, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.delenv(name, raising=False)
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")}
    flags = "--set", "model.name=no/model", "--home", tmp_path / "home"
    done = run_cli(*command, *flags, env=env)
    assert done.returncode == 2
    assert "the model hub has no such model" in done.stderr
    assert hub.requests
    for path, agent in hub.requests:
        assert "no/model" in path
        assert "torch/" not in agent
