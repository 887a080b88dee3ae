"""Hosts in network namespaces of their own, joined by a bridge in the first. Nothing there can reach anything else."""

import contextlib
import secrets
import subprocess


def inside(namespace):
    return ["nsenter", f"--net=/run/netns/{namespace}"] if namespace else []


class Network:
    def __init__(self):
        self._name = f"jobqueue-{secrets.token_hex(3)}"
        self.namespaces = []

    def add_host(self):
        """Returns its namespace and its address."""
        number = len(self.namespaces) + 1
        name, address = f"{self._name}-{number}", f"10.99.0.{number}"
        subprocess.run(["ip", "netns", "add", name], check=True)
        self.namespaces.append(name)
        hub = self.namespaces[0]
        if name == hub:
            self._ip(hub, "link add eth0 type bridge")
        else:
            self._ip(hub, f"link add port{number} master eth0 up type veth peer name eth0 netns {name}")
        for command in ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"):
            self._ip(name, command)
        return name, address

    def plug(self, namespace, *, is_in):
        """At the bridge's end, so that the host sees only silence."""
        port = f"port{self.namespaces.index(namespace) + 1}"
        self._ip(self.namespaces[0], f"link set {port} {'master eth0' if is_in else 'nomaster'}")

    def _ip(self, namespace, command):
        subprocess.run(["ip", "-netns", namespace, *command.split()], check=True)


@contextlib.contextmanager
def network():
    made = Network()
    try:
        yield made
    finally:
        for name in made.namespaces:
            subprocess.run(["ip", "netns", "delete", name], check=True)
