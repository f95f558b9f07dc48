"""A real kube-apiserver on loopback. It validates and stores everything, and runs no pod."""

import base64
import contextlib
import json
import secrets
import time

import yaml

from tests.deploy.chart import CHART
from tests.deploy.programs import (
    Daemon,
    Refused,
    bare_environment,
    listens,
    program,
    run,
)
from tests.ports import free_port
from tests.support import wait_for


class Kube:
    """One namespace, which admits only pods that meet the restricted security standard."""

    def __init__(self, folder, port, namespace="default"):
        self.folder, self.port, self.namespace = folder, port, namespace
        self.certificate = folder / "apiserver.crt"

    def new_namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("Namespace", name, metadata={"labels": labels})
        return Kube(self.folder, self.port, name)

    def kubectl(self, *arguments, text=None):
        return self._run("kubectl", *arguments, text=text)

    def helm(self, *arguments, text=None):
        return self._run("helm", *arguments, text=text)

    def install(self, values, *flags):
        """Install or upgrade the release `rl`, and return the objects that Helm sent."""
        self.helm("upgrade", "--install", "rl", CHART, "-f", "-", *flags, text=json.dumps(values))
        return list(filter(None, yaml.safe_load_all(self.manifest())))

    def manifest(self):
        return self.helm("get", "manifest", "rl")

    def get(self, kind, *name):
        return json.loads(self.kubectl("get", kind, *name, "--output", "json"))

    def create(self, kind, name, api="v1", metadata=(), **fields):
        body = {"apiVersion": api, "kind": kind, "metadata": dict(metadata, name=name), **fields}
        return json.loads(self.kubectl("create", "-f", "-", "-o", "json", text=json.dumps(body)))

    def secret(self, reference):
        encoded = self.get("secret", reference["name"])["data"][reference["key"]]
        return base64.b64decode(encoded).decode()

    def _run(self, name, *arguments, text):
        variables = {"KUBECONFIG": self.folder / "kubeconfig", "HOME": self.folder}
        return run(name, "--namespace", self.namespace, *arguments, text=text, **variables)


@contextlib.contextmanager
def api_server(folder, raycluster_crd):
    port, token = free_port(), secrets.token_hex(16)
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
        "unsafe-no-fsync": "true",
    }
    server = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "cert-dir": folder,
        "token-auth-file": folder / "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://127.0.0.1:{port}",
        "service-account-key-file": folder / "accounts.key",
        "service-account-signing-key-file": folder / "accounts.key",
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    kube = Kube(folder, port)
    run("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    _write_kubeconfig(kube, token)

    with contextlib.ExitStack() as stack:
        daemons = []
        for name, flags in (("etcd", etcd), ("kube-apiserver", server)):
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            log = folder / f"{name}.log"
            daemons.append(stack.enter_context(Daemon(command, log, bare_environment())))
        wait_for(lambda: all(d.check() for d in daemons) and listens("127.0.0.1", port))
        wait_for(lambda: all(d.check() for d in daemons) and _answers(kube, "--raw=/readyz"))
        kube.kubectl("apply", "--server-side", "-f", raycluster_crd)
        for kind in ("ServiceMonitor", "PrometheusRule"):
            _define_without_schema(kube, kind, "monitoring.coreos.com")
        wait_for(lambda: _answers(kube, "rayclusters,servicemonitors,prometheusrules"))
        yield kube


def _write_kubeconfig(kube, token):
    address = f"https://127.0.0.1:{kube.port}"
    cluster = {"server": address, "certificate-authority": str(kube.certificate)}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (kube.folder / "kubeconfig").write_text(yaml.safe_dump(config))


def _answers(kube, question):
    with contextlib.suppress(Refused):
        kube.kubectl("get", question)
        return True
    time.sleep(0.5)
    return False


def _define_without_schema(kube, kind, group):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": (plural := f"{kind.lower()}s")},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    api = "apiextensions.k8s.io/v1"
    kube.create("CustomResourceDefinition", f"{plural}.{group}", api, spec=spec)
