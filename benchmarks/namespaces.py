"""Hosts on one machine: network namespaces on a switch, each behind a rate-limited link."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

INTERFACE = "v0"
SUBNET = "10.77.0"

# Stands in for ssh, which passes on no variables. A host first runs its own hostN.sh, if any.
AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=host${{1##*.}}
shift
exec env -i PATH="$PATH" HOME="$HOME" ip netns exec {prefix}$host unshare --uts sh -c \\
    "hostname $host; ! test -e {folder}/$host.sh || . {folder}/$host.sh; $*"
"""


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)


@dataclass
class Hosts:
    count: int
    folder: Path
    prefix: str

    @property
    def addresses(self) -> str:
        return ",".join(f"{SUBNET}.{host}" for host in range(1, self.count + 1))

    @property
    def environment(self) -> dict[str, str]:
        """What makes each MPI's launcher use the agent."""
        agent = str(self.folder / "agent")
        return {
            "OMPI_MCA_plm_rsh_agent": agent,
            "HYDRA_LAUNCHER": "rsh",
            "HYDRA_LAUNCHER_EXEC": agent,
            "HYDRA_IFACE": INTERFACE,
        }

    def namespace(self, host: int) -> str:
        return f"{self.prefix}host{host}"

    def on(self, host: int) -> list[str]:
        """The words that run a command on that host."""
        enter = ["ip", "netns", "exec", self.namespace(host), "unshare", "--uts"]
        return [*enter, "sh", "-c", f'hostname host{host}; exec "$@"', "sh"]

    def limit(self, host: int, bits_per_second: float, catch_up: float = 0.002) -> None:
        """Limits what the host sends. The link makes up for a pause of `catch_up` seconds."""
        burst = catch_up * bits_per_second / 8
        shape = f"rate {bits_per_second:.0f}bit burst {burst:.0f} latency 50ms"
        _run(f"tc -n {self.namespace(host)} qdisc replace dev {INTERFACE} root tbf {shape}")

    def cut(self, host: int) -> None:
        _run(f"ip -n {self.prefix}switch link set port{host} nomaster")

    def processes(self) -> list[int]:
        commands = (["ip", "netns", "pids", self.namespace(i + 1)] for i in range(self.count))
        return [int(pid) for words in commands for pid in subprocess.check_output(words).split()]


def _connect(hosts: Hosts, host: int) -> None:
    name, switch = hosts.namespace(host), f"{hosts.prefix}switch"
    _run(f"ip link add {INTERFACE} netns {name} type veth peer name port{host} netns {switch}")
    _run(f"ip -n {switch} link set port{host} master bridge0 up")
    _run(f"ip -n {name} addr add {SUBNET}.{host}/24 dev {INTERFACE}")
    for interface in ("lo", INTERFACE):
        _run(f"ip -n {name} link set {interface} up")


@contextmanager
def hosts_on_a_switch(count: int, bits_per_second: float, folder: Path) -> Iterator[Hosts]:
    """Needs root. Nothing can leave the namespaces."""
    hosts = Hosts(count, folder, f"trainmark{os.getpid()}")
    switch = f"{hosts.prefix}switch"
    names = [switch, *(hosts.namespace(i + 1) for i in range(count))]
    (folder / "agent").write_text(AGENT.format(prefix=hosts.prefix, folder=folder))
    (folder / "agent").chmod(0o755)
    try:
        for name in names:
            _run(f"ip netns add {name}")
        _run(f"ip -n {switch} link add bridge0 up type bridge")
        for host in range(1, count + 1):
            _connect(hosts, host)
            hosts.limit(host, bits_per_second)
        yield hosts
    finally:
        for pid in hosts.processes():
            subprocess.run(["kill", "-KILL", str(pid)], check=False)
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)
