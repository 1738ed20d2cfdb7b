"""A real Ray cluster on loopback, whose nodes cannot see one folder, nor each other's homes."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.agents import require_offline
from tests.support.fleets import until

SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "a-dummy-token-for-one-test-cluster",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_metrics_collection": "0",
}


class Cluster:
    def __init__(self, hidden):
        require_offline()
        self._hidden, self._nodes = hidden, {}
        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # short, for Ray's sockets
        self.signals = self.folder / "signals"
        self.signals.mkdir()
        self.address = f"127.0.0.2:{_free_port()}"  # Ray would replace 127.0.0.1 by a routed address

    def add(self, name, cpus, gpus=0, env=None, **resources):
        """The first node is the head. `name` is its variable NODE."""
        home, log = self.home(name), self.folder / f"{name}.log"
        home.mkdir(parents=True)
        head = ["--head", f"--port={self.address.partition(':')[2]}", f"--temp-dir={self.folder}/t"]
        head += ["--include-dashboard=false", "--no-monitor"]
        joining = [f"--address={self.address}"] if self._nodes else head
        apart = ["--tmpfs", self._hidden, "--tmpfs", home.parent, "--bind", home, home]
        argv = ["bwrap", "--dev-bind", "/", "/", *apart, "--die-with-parent"]
        argv += ["--chdir", "/", "ray", "start", "--block", *joining, "--node-ip-address=127.0.0.2"]
        argv += ["--disable-usage-stats", "--object-store-memory=100000000", f"--resources={json.dumps(resources)}"]
        argv += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        argv += [f"--num-cpus={cpus}", f"--num-gpus={gpus}", "--include-log-monitor=false"]
        own = {"PATH": os.environ["PATH"], "HOME": str(home), "NODE": name, "PYTHONUNBUFFERED": "1"}
        env = own | SETTINGS | (env or {})
        with log.open("wb") as output:
            node = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self._nodes[name] = node
        until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None, f"the node {name}")
        assert node.poll() is None, log.read_text()

    def home(self, name):
        return self.folder / "homes" / name

    def freeze(self, name):
        """The node falls silent, with its connections open. Returns its processes."""
        top, frozen = psutil.Process(self._nodes[name].pid), set()
        while running := {top, *top.children(recursive=True)} - frozen:
            _signal(running, signal.SIGSTOP)
            frozen |= running
        return frozen

    def kill(self, name):
        """Everything on the node dies at once."""
        _signal(self.freeze(name), signal.SIGKILL)
        self._nodes.pop(name).wait()

    def close(self):
        for name in list(self._nodes):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _free_port():
    with socket.create_server(("127.0.0.2", 0)) as probe:
        return probe.getsockname()[1]
