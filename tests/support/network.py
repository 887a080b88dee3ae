"""Hosts with their own names, processes and network, joined by a bridge in the first. They reach nothing else.

They share this machine's files.
"""

import contextlib
import ctypes
import os
import secrets
import signal
import subprocess

from tests.support.processes import descendants, eventually, name_of

# A master that is root must not tune this machine's kernel, or make cgroups.
_CONTAINED = "mount --bind -o ro /proc/sys /proc/sys && mount -t tmpfs -o ro none /sys/fs/cgroup"
_NEW_BOOT = "cd /proc/sys/kernel/random && id=$(mktemp) && install uuid $id && mount --bind $id boot_id && rm $id"
_INITS = {}  # each host's first process, by its network namespace


def inside(namespace, *options, cwd="/"):
    """The start of a command line that runs on that host. ``options`` are those of nsenter."""
    if not namespace:
        return []
    others = [f"--target={_INITS[namespace]}", "--mount", "--pid", "--uts"]
    return ["nsenter", f"--net=/run/netns/{namespace}", *others, *options, "env", f"--chdir={cwd}"]


class Network:
    def __init__(self):
        self._name = f"jobqueue-{secrets.token_hex(3)}"
        self.namespaces, self._running = [], {}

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
        self.power_on(name)
        return name, address

    def plug(self, namespace, *, is_in):
        """At the bridge's end, so that the host sees only silence."""
        port = f"port{self.namespaces.index(namespace) + 1}"
        self._ip(self.namespaces[0], f"link set {port} {'master eth0' if is_in else 'nomaster'}")

    @contextlib.contextmanager
    def entered(self, namespace):
        """Meanwhile this thread is on that host's network. Threads that it starts stay there."""
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{namespace}") as other:
            assert setns(other.fileno(), 0) == 0
            try:
                yield
            finally:
                setns(own.fileno(), 0)

    def power_on(self, namespace):
        name = f"host{self.namespaces.index(namespace) + 1}"
        init = f"hostname {name} && {_CONTAINED} && {_NEW_BOOT} && while :; do sleep 1000 & wait; done"
        command = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "bash", "-c", init]
        self._running[namespace] = process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        eventually(lambda: "sleep" in map(name_of, descendants(process.pid)))
        _INITS[namespace] = descendants(process.pid)[0]

    def power_off(self, namespace):
        if process := self._running.pop(namespace, None):
            os.kill(_INITS.pop(namespace), signal.SIGKILL)
            process.wait()

    def _ip(self, namespace, command):
        subprocess.run(["ip", "-netns", namespace, *command.split()], check=True)


@contextlib.contextmanager
def network():
    made = Network()
    try:
        yield made
    finally:
        for name in made.namespaces:
            made.power_off(name)
            subprocess.run(["ip", "netns", "delete", name], check=True)
