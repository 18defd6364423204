"""The launcher's side of PMI-1, by which the ranks of MPICH and its kin find each other.

Flux's RFC 13 specifies it. Each message is a line of key=value, and the ranks share one table.
"""

from __future__ import annotations

import itertools
import os
import socket
import threading

FIXED_REPLIES = {
    "init": "response_to_init rc=0 pmi_version=1 pmi_subversion=1",
    "get_maxes": "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum rc=0 appnum=0",
    "finalize": "finalize_ack rc=0",
}


def process_mapping(hosts: list[int]) -> str:
    """Blocks of a first node, a count of nodes, and the ranks on each."""
    nodes = sorted(set(hosts))
    blocks: list[list[int]] = []
    for host, run in itertools.groupby(hosts):
        node, ranks = nodes.index(host), len(list(run))
        if blocks and blocks[-1][2] == ranks and sum(blocks[-1][:2]) == node:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, ranks])
    return f"(vector,{','.join('({},{},{})'.format(*block) for block in blocks)})"


class Launcher:
    def __init__(self, hosts: list[int]) -> None:
        self.table = {"PMI_process_mapping": process_mapping(hosts)}
        self.barrier = threading.Barrier(len(hosts))
        self.replies = {
            **FIXED_REPLIES,
            "get_my_kvsname": f"my_kvsname rc=0 kvsname=trainmark{os.getpid()}",
            "get_universe_size": f"universe_size rc=0 size={len(hosts)}",
        }

    def reply_to(self, line: str) -> str:
        head, _, value = line.rstrip("\n").partition(" value=")
        words = dict(word.split("=", 1) for word in head.split())
        if words["cmd"] == "barrier_in":
            self.barrier.wait()
            return "barrier_out rc=0"
        if words["cmd"] == "put":
            self.table[words["key"]] = value
            return "put_result rc=0"
        if words["cmd"] == "get":
            found = self.table.get(words["key"])
            return "get_result rc=-1" if found is None else f"get_result rc=0 value={found}"
        return self.replies[words["cmd"]]

    def attend(self, connection: socket.socket) -> None:
        with connection, connection.makefile() as lines:
            for line in lines:
                connection.sendall(f"cmd={self.reply_to(line)}\n".encode())

    def admit(self, server: socket.socket) -> None:
        with server:
            for _ in range(self.barrier.parties):
                connection, _ = server.accept()
                threading.Thread(target=self.attend, args=[connection], daemon=True).start()


def serve(address: str, hosts: list[int]) -> int:
    """In the background. Gives the port."""
    server = socket.create_server((address, 0), backlog=len(hosts))
    threading.Thread(target=Launcher(hosts).admit, args=[server], daemon=True).start()
    return int(server.getsockname()[1])


def join(address: str, port: int, rank: int, ranks: int) -> None:
    """Before MPI starts. What trainmark's own launcher left would lead it to that one."""
    for name in list(os.environ):
        if name.startswith(("PMI_", "PMIX_", "OMPI_", "ORTE_", "SLURM_", "HYDRA_", "MPI_LOCAL")):
            del os.environ[name]
    descriptor = socket.create_connection((address, port)).detach()
    os.environ.update(PMI_FD=str(descriptor), PMI_RANK=str(rank), PMI_SIZE=str(ranks))
