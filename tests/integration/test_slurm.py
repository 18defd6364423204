"""A real Slurm of two nodes, in a network namespace of its own."""

import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from processes import training_rank, wait_for, working_in
from running import ENVIRONMENT, PROGRAM, ROOT, Trainmark

SMALL = ("train", "convnet", "--image-size=8", "--tune=0", "--threads=1", "--batch=64")

pytestmark = pytest.mark.xdist_group("slurm")

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool.%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
TmpFS={folder}/tmp.%n
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, folder, namespace):
        # `ip netns exec` would hide the cgroup mounts, without which slurmd does not start.
        self.inside = ("nsenter", f"--net=/run/netns/{namespace}")
        self.env = {"SLURM_CONF": f"{folder}/slurm.conf", "OMPI_MCA_btl_tcp_if_include": "lo"}
        self.daemons = []

    def start(self, *words):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self.daemons.append(
            subprocess.Popen([*self.inside, *words], env=ENVIRONMENT | self.env, **quiet)
        )

    def run(self, *words, env=None, **options):
        return subprocess.run(
            [*self.inside, *words],
            env=ENVIRONMENT | self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )

    def trainmark(self, folder, *launcher):
        return Trainmark(folder, launcher=(*self.inside, *launcher), env=self.env)


def start_cluster(slurm, folder):
    for name in ("state", "spool.n1", "spool.n2", "tmp.n1", "tmp.n2"):
        (folder / name).mkdir()
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    slurm.run("mungekey", "-c", "-k", folder / "key", check=True)
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    slurm.start("munged", "-F", "-f", "-S", folder / "munge.sock", *files)
    wait_for((folder / "munge.sock").exists)
    slurm.start("slurmctld", "-D", "-c")
    for node in ("n1", "n2"):
        # Open MPI names its shared memory after the host, so two nodes need two names.
        slurm.start("unshare", "--uts", "sh", "-c", f"hostname {node}; exec slurmd -D -N {node}")
    wait_for(lambda: slurm.run("sinfo", "-h", "-o", "%D %t").stdout == "2 idle\n")


@pytest.fixture(scope="module")
def slurm(namespaces):
    name = f"trainmark{os.getpid()}slurm"
    subprocess.run(["ip", "netns", "add", name], check=True)
    with tempfile.TemporaryDirectory() as folder:
        cluster = Slurm(folder, name)
        try:
            cluster.run("ip", "link", "set", "lo", "up", check=True)
            # With only 127.0.0.1, the resolver finds no address at all.
            cluster.run("ip", "addr", "add", "127.0.0.2/8", "dev", "lo", check=True)
            start_cluster(cluster, Path(folder))
            yield cluster
        finally:
            # The others linger if munged goes first.
            for daemon in reversed(cluster.daemons):
                daemon.terminate()
                daemon.wait(30)
            subprocess.run(["ip", "netns", "delete", name], check=True)


def hosts_of(record):
    return [rank["host"] for rank in record.get("ranks", [])]


def test_nodes_inside_an_allocation(slurm, tmp_path):
    trainmark = slurm.trainmark(tmp_path, "salloc", "-Q", "-N2", "--exclusive")
    one, two, three = trainmark.records(*SMALL, "--steps=4", "--nodes=1,2,3", "--ranks-per-node=2")
    assert (hosts_of(one), hosts_of(two)) == (["n1", "n1"], ["n1", "n1", "n2", "n2"])
    assert "tcp:lo" in two["transport"] and "the allocation has 2" in three["message"]


def test_started_under_srun(slurm, tmp_path):
    trainmark = slurm.trainmark(tmp_path, "srun", "-N2", "-n2", "--mpi=pmix")
    assert hosts_of(trainmark.record(*SMALL, "--steps=4")) == ["n1", "n2"]
    assert len(trainmark.saved()) == 1


@pytest.mark.parametrize(
    ("launcher", "fault"),
    [
        ("salloc -Q -N2", signal.SIGKILL),
        ("salloc -Q -N2", signal.SIGSTOP),
        ("srun -N2 --mpi=pmix", signal.SIGSTOP),
    ],
)
def test_a_lost_task_is_named(slurm, tmp_path, launcher, fault):
    trainmark = slurm.trainmark(tmp_path, *launcher.split())
    process = trainmark.start(
        *SMALL,
        "--lr=0",
        "--steps=100000000",
        "--nodes=2",
        "--rank-timeout=2",
        "--timeout=40",
        stdin=subprocess.DEVNULL,
    )
    os.kill(training_rank(tmp_path, 1), fault)
    assert trainmark.finish(process).code != 0
    (record,) = trainmark.saved()
    assert record["message"].startswith("rank 1 on n2 ") and "training" in record["message"]
    wait_for(lambda: not working_in(tmp_path), 10)


def test_the_manuals_batch_script(slurm, tmp_path):
    (script,) = re.findall(
        r"```sh\n(#!/bin/sh\n#SBATCH.*?)```", (ROOT / "docs" / "ranks.md").read_text(), re.S
    )
    small = script.replace("resnet50", "convnet --steps 3").replace(
        "probe network", "probe network --duration 0.5"
    )
    (tmp_path / "job.sh").write_text(small)
    path = {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    done = slurm.run("sbatch", "--wait", "job.sh", cwd=tmp_path, env=path)
    assert done.returncode == 0, [log.read_text() for log in tmp_path.glob("slurm-*.out")]
    records = [r for r in Trainmark(tmp_path).saved("scaling") if r["command"] != "report"]
    assert sorted((r["command"], r["config"]["ranks"]) for r in records) == [
        ("probe", 2),
        ("train", 1),
        ("train", 2),
    ]
    assert (tmp_path / "scaling" / "report.html").exists()


def test_accept_from_one_batch_file(slurm, tmp_path):
    (tmp_path / "job.sh").write_text(
        f"#!/bin/sh\n{PROGRAM} run accept --small --threads=1 --out r || exit\n"
        f'{PROGRAM} check r --expect "$SLURM_JOB_NODELIST,n3" --tolerance 0.9 --bad-hosts bad\n'
    )
    done = slurm.run("sbatch", "--wait", "-N2", "--exclusive", "-o", "log", "job.sh", cwd=tmp_path)
    said = (tmp_path / "log").read_text()
    assert done.returncode == 1 and "Fail" in said, said
    records = [
        r
        for r in slurm.trainmark(tmp_path).saved("r")
        if r["status"] == "ok" and r["command"] in ("probe", "train")
    ]
    ran = sorted(
        (r["config"].get("probe", "train"), hosts_of(r) or [r["system"]["host"]]) for r in records
    )
    assert ran == sorted(
        [
            (case, [host])
            for case in ("compute", "memory", "storage", "train")
            for host in ("n1", "n2")
        ]
        + [(case, ["n1", "n2"]) for case in ("network", "train")]
    )
    assert "n3" in (tmp_path / "bad").read_text().split()
    (tmp_path / "bad").write_text("n1\n")
    assert slurm.run("srun", "--exclude=./bad", "hostname", cwd=tmp_path).stdout == "n2\n"
