"""A real Prometheus, and the dashboard's queries as Grafana would send them."""

import contextlib
import json
import re

import httpx
import yaml

from tests.deploy.programs import Daemon, bare_environment, listens, program
from tests.ports import free_port
from tests.support import ROOT, wait_for

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
RULES = yaml.safe_load((DEPLOY / "prometheus" / "rules.yaml").read_text())["groups"][0]["rules"]
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}


def queries(title, **chosen):
    """A panel's queries, with each variable at its default unless it is chosen."""
    values = {"__rate_interval": "15m"}
    for variable in DASHBOARD["templating"]["list"]:
        if "current" in variable:
            values[variable["name"]] = variable.get("allValue") or variable["current"]["value"]
    return [
        re.sub(r"\$(\w+)", lambda name: (values | chosen)[name[1]], target["expr"])
        for target in PANELS[title]["targets"]
    ]


class Prometheus:
    def __init__(self, http):
        self._http = http

    def get(self, path, **parameters):
        response = self._http.get(f"/api/v1/{path}", params=parameters)
        assert response.is_success, response.text
        return response.json()["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]


@contextlib.contextmanager
def running_prometheus(folder, config):
    """Scrapes and evaluates every second."""
    often = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config | often))
    port = free_port()
    command = [program("prometheus"), "--config.file=prometheus.yml"]
    command += [f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path=tsdb"]
    with (
        Daemon(command, folder / "prometheus.log", bare_environment(), folder) as daemon,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http,
    ):
        wait_for(
            lambda: (
                daemon.check() and listens("127.0.0.1", port) and http.get("/-/ready").is_success
            )
        )
        yield Prometheus(http)
