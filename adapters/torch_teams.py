"""How the ranks share their gradients: not at all, by DistributedDataParallel, or by Horovod."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, nn

import pmi
from briefing import Job, Json, Refusal

# For a rank that is still compiling. trainmark notices one that is lost long before.
WAIT_SECONDS = 3600


class Alone:
    def __init__(self, job: Job) -> None:
        self.job, self.config = job, job.config
        self.versions: dict[str, str] = {}

    def listen(self, address: str, hosts: list[int]) -> int:
        """Rank 0 gives its port. `hosts` has for each rank the first that is on its host."""
        raise NotImplementedError

    def connect(self, port: int, interface: str) -> Json:
        raise NotImplementedError

    def share_weights(self, model: nn.Module) -> None:
        pass

    def wrap(self, objective: nn.Module, is_static: bool) -> nn.Module:
        return objective

    def distribute(self, optimizer: Any, weights: list[tuple[str, Tensor]]) -> Any:
        return optimizer

    def accumulating(self, objective: nn.Module) -> AbstractContextManager[None]:
        """Around a batch that is not the last of its step."""
        return nullcontext()

    def updating(self, optimizer: Any) -> AbstractContextManager[None]:
        """Around clipping and the update, which need the gradients of all ranks."""
        return nullcontext()


class DataParallel(Alone):
    def listen(self, address: str, hosts: list[int]) -> int:
        self.address = address
        self.server = socket.create_server((address, 0)) if self.job.rank == 0 else None
        return int(self.server.getsockname()[1]) if self.server else 0

    def connect(self, port: int, interface: str) -> Json:
        distributed, ranks = torch.distributed, self.config["ranks"]
        library = "gloo" if self.job.gpu is None else "nccl"
        os.environ["GLOO_SOCKET_IFNAME"] = interface
        # With a socket of its own, the store would listen on every interface.
        own = {"master_listen_fd": self.server.detach()} if self.server else {}
        wait = timedelta(seconds=WAIT_SECONDS)
        store = distributed.TCPStore(self.address, port, ranks, bool(own), wait, **own)
        distributed.init_process_group(
            library, store=store, rank=self.job.rank, world_size=ranks, timeout=wait
        )
        return {"collectives": library}

    def wrap(self, objective: nn.Module, is_static: bool) -> nn.Module:
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

        settings: Json = {"bucket_cap_mb": self.config["bucket_size"] / 2**20}
        if self.job.is_tuned:
            settings.update(gradient_as_bucket_view=True, broadcast_buffers=False)
            settings.update(static_graph=is_static)
        # Only the weights that its first pass trained still have a gradient.
        if self.job.own_model:
            trained = [each for each in objective.parameters() if each.requires_grad]
            settings.update(find_unused_parameters=any(each.grad is None for each in trained))
        objective.zero_grad()
        wrapped = nn.parallel.DistributedDataParallel(objective, **settings)
        if self.config["compress"] != "none":
            hook = getattr(default_hooks, f"{self.config['compress']}_compress_hook")
            wrapped.register_comm_hook(None, hook)
        return wrapped

    def accumulating(self, objective: nn.Module) -> AbstractContextManager[None]:
        context: AbstractContextManager[None] = objective.no_sync()
        return context


def as_stored(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous() else tensor.permute(0, 2, 3, 1)


class StoredOrder:
    """Horovod refuses channels-last gradients. Posing as a compression, this hands it views."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def compress(self, gradient: Tensor) -> tuple[Tensor, Any]:
        packed, note = self.inner.compress(as_stored(gradient))
        return packed, (note, gradient.is_contiguous())

    def decompress(self, packed: Tensor, notes: Any) -> Tensor:
        view = self.inner.decompress(packed, notes[0])
        return view if notes[1] else view.permute(0, 3, 1, 2)


class Horovod(Alone):
    """No launcher of its own starts it. So rank 0 serves what its Gloo or its MPI would ask one."""

    # Its thread shares a CPU's cores with the model, and wakes this often in milliseconds.
    CYCLE_TIME = "5"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        import horovod
        import horovod.torch

        self.hvd, self.versions = horovod.torch, {"horovod": horovod.__version__}
        self.controller = "gloo" if self.hvd.gloo_built() else "mpi"

    def listen(self, address: str, hosts: list[int]) -> int:
        self.address = address
        if self.controller == "gloo":
            return self._listen_for_gloo(hosts)
        return pmi.serve(address, hosts) if self.job.rank == 0 else 0

    def _listen_for_gloo(self, hosts: list[int]) -> int:
        from horovod.runner.common.util.hosts import SlotInfo
        from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

        places = [hosts[:rank].count(host) for rank, host in enumerate(hosts)]
        self.slots = [
            SlotInfo(
                hostname=f"host{hosts[rank]}",
                rank=rank,
                size=len(hosts),
                local_rank=place,
                local_size=hosts.count(hosts[rank]),
                cross_rank=places[:rank].count(place),
                cross_size=places.count(place),
            )
            for rank, place in enumerate(places)
        ]
        if self.job.rank > 0:
            return 0
        server = RendezvousHTTPServer((self.address, 0), RendezvousHandler, False)
        server.init(self.slots)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return int(server.server_address[1])

    def _gloo_settings(self, port: int, interface: str) -> Json:
        return {
            **{key.upper(): value for key, value in vars(self.slots[self.job.rank]).items()},
            "GLOO_RENDEZVOUS_ADDR": self.address,
            "GLOO_RENDEZVOUS_PORT": port,
            "GLOO_IFACE": interface,
            "GLOO_TIMEOUT_SECONDS": WAIT_SECONDS,
        }

    def connect(self, port: int, interface: str) -> Json:
        settings = dict.fromkeys(("CONTROLLER", "CPU_OPERATIONS"), self.controller)
        settings["FUSION_THRESHOLD"] = self.config.get("bucket_size", 0)
        if self.controller == "gloo":
            settings.update(self._gloo_settings(port, interface))
        else:
            pmi.join(self.address, port, self.job.rank, self.config["ranks"])
        os.environ.update({f"HOROVOD_{key}": str(value) for key, value in settings.items()})
        if self.job.is_tuned and self.job.gpu is None:
            os.environ.setdefault("HOROVOD_CYCLE_TIME", self.CYCLE_TIME)
        self.hvd.init()
        if self.hvd.size() != self.config["ranks"]:
            raise Refusal("unsupported", "several ranks need a Horovod built with Gloo or MPICH")
        uses_nccl = self.job.gpu is not None and self.hvd.nccl_built()
        return {
            "collectives": "nccl" if uses_nccl else self.controller,
            "cycle_time": os.environ.get("HOROVOD_CYCLE_TIME", "default"),
        }

    def share_weights(self, model: nn.Module) -> None:
        weights = {name: as_stored(each) for name, each in model.state_dict().items()}
        self.hvd.broadcast_parameters(weights, root_rank=0)

    def distribute(self, optimizer: Any, weights: list[tuple[str, Tensor]]) -> Any:
        kind = getattr(self.hvd.Compression, self.config.get("compress", "none"))
        passes = self.config.get("accumulate", 1)
        return self.hvd.DistributedOptimizer(optimizer, weights, StoredOrder(kind), passes)

    def updating(self, optimizer: Any) -> AbstractContextManager[None]:
        optimizer.synchronize()
        context: AbstractContextManager[None] = optimizer.skip_synchronize()
        return context


def team_for(job: Job) -> Alone:
    if job.config["framework"] == "horovod":
        return Horovod(job)
    return DataParallel(job) if job.trains and job.config["ranks"] > 1 else Alone(job)
