"""Real MPIs between hosts that are network namespaces, over links of a known rate."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from namespaces import INTERFACE, hosts_on_a_switch
from processes import training_rank, wait_for
from running import FASHION_MNIST, MPIRUN, PROGRAM, ROOT, Trainmark, value

RATE = 200e6
SMALL = ("train", "convnet", "--image-size=8", "--tune=0", "--threads=1", "--batch=64")
ENDLESS = (*SMALL, "--lr=0", "--steps=3,100000000", "--rank-timeout=3", "--timeout=40", "--json")

pytestmark = pytest.mark.usefixtures("namespaces")


@pytest.fixture
def hosts(tmp_path, request):
    with hosts_on_a_switch(getattr(request, "param", 2), RATE, tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def mpich_module(tmp_path_factory):
    """Built with the one command that the manual gives."""
    path = tmp_path_factory.mktemp("mpich") / "trainmark-mpi.so"
    words = ["mpicc.mpich", "-shared", "-fPIC", "-Isrc", "-o", path, "src/comm/mpi/module.c"]
    subprocess.run(words, cwd=ROOT, check=True)
    # Its UCX would see that these hosts share a kernel, and pass the link by.
    return {"TRAINMARK_MPI_MODULE": str(path), "UCX_TLS": "self,tcp"}


@pytest.fixture(params=["Open MPI", "MPICH"])
def library(request):
    return request.param, request.getfixturevalue(
        "mpich_module"
    ) if request.param == "MPICH" else {}


def on_first(hosts, env=None):
    return Trainmark(hosts.folder, launcher=hosts.on(1), env=hosts.environment | (env or {}))


def test_training_across_two_hosts(hosts, library):
    name, env = library
    trainmark = on_first(hosts, env)
    (hosts.folder / "list").write_text(hosts.addresses.replace(",", "\n"))
    words = (*SMALL, "--steps=5", "--ranks=4")
    across = trainmark.record(*words, "--hostfile=list")
    assert [rank["host"] for rank in across["ranks"]] == ["host1", "host1", "host2", "host2"]
    assert across["ranks"][1]["transport"] == f"tcp:{INTERFACE}"
    assert across["config"]["nodes"] == 2 and name in across["mpi"]
    within = trainmark.record(*words)
    assert within["weights_checksum"] == across["weights_checksum"]


def test_records_name_the_hosts_that_ran_and_not_the_one_typed_on(hosts):
    trainmark = on_first(hosts)
    (hosts.folder / "s.yaml").write_text("cases: [{train: convnet, steps: 3, tune: 0}]")
    words = ("run", "s.yaml", "--resume", "--hosts")
    second = hosts.addresses.split(",")[1]
    remote, _ = trainmark.records(*words, second)
    assert (remote["system"]["host"], remote["run"]["started_on"]) == ("host2", "host1")
    assert [record["command"] for record in trainmark.records(*words, second)] == ["run"]
    both, _ = trainmark.records(*words, hosts.addresses)
    assert both["config"]["hosts"] == "host1,host2"


def test_under_mpichs_own_launcher(hosts, mpich_module):
    launcher = (*hosts.on(1), "mpirun.mpich", "-n", 2)
    record = Trainmark(hosts.folder, launcher=launcher, env=mpich_module).record(
        *SMALL, "--steps=3"
    )
    assert record["config"]["ranks"] == 2 and "MPICH" in record["mpi"]


@pytest.mark.alone
def test_the_probe_finds_the_links_rate(hosts):
    # The link is a timer of this kernel, and loses every stall of the machine that it cannot make
    # up for. The warm-up spends that credit.
    for host in (1, 2):
        hosts.limit(host, RATE, catch_up=0.1)
    words = ("probe", "network", f"--network=tcp:{INTERFACE}", "--duration=8", "--max-size=2MiB")
    record = on_first(hosts).record(*words, "--hosts", hosts.addresses)
    assert 8 * value(record, "bandwidth") == pytest.approx(RATE, rel=0.1)
    assert value(record, "busbw") < RATE / 8 and record["transport"] == f"tcp:{INTERFACE}"


@pytest.mark.parametrize("hosts", [3], indirect=True)
@pytest.mark.alone
def test_pairs_find_the_slow_host(hosts):
    hosts.limit(3, RATE / 2)
    words = ("probe", "network", "--pairs", "--max-size=1MiB", "--duration=0.2")
    record = on_first(hosts).record(*words, "--hosts", hosts.addresses)
    assert len(record["pairs"]) == 6
    for pair in record["pairs"]:
        assert 8 * pair["bandwidth"] == pytest.approx(
            RATE / (2 if pair["from"] == 2 else 1), rel=0.15
        )
    assert sum("from rank 2 on host3" in warning for warning in record["warnings"]) == 2


@pytest.mark.parametrize(
    "fault", ["cut", signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.full)]
)
def test_a_lost_host_is_named(hosts, library, fault):
    trainmark = on_first(hosts, library[1])
    process = trainmark.start(*ENDLESS, "--hosts", hosts.addresses)
    wait_for(trainmark.saved)
    remote = training_rank(hosts.folder, 1)
    hosts.cut(2) if fault == "cut" else os.kill(remote, fault)
    start = time.monotonic()
    outcome = trainmark.finish(process)
    earlier, failed = outcome.records
    assert outcome.code == 1 and time.monotonic() - start < 15
    assert (earlier["status"], failed["status"], len(trainmark.saved())) == ("ok", "failed", 2)
    assert failed["message"].startswith("rank 1 on host2 ") and "training" in failed["message"]
    wait_for(lambda: not hosts.processes(), 3)


@pytest.mark.full
@pytest.mark.parametrize("rank", [0, 1, 3])
def test_one_killed_among_four_is_named_under_the_users_launcher(hosts, rank):
    slots = ",".join(f"{address}:2" for address in hosts.addresses.split(","))
    launcher = (*hosts.on(1), *MPIRUN[:-3], "--host", slots)
    trainmark = Trainmark(hosts.folder, launcher=launcher, env=hosts.environment)
    process = trainmark.start(
        *SMALL, "--lr=0", "--steps=100000000", "--timeout=40", stdin=subprocess.DEVNULL
    )
    os.kill(training_rank(hosts.folder, rank), signal.SIGKILL)
    assert trainmark.finish(process).code != 0
    (record,) = trainmark.saved()
    assert record["message"].startswith(f"rank {rank} on host{rank // 2 + 1} ")
    wait_for(lambda: not hosts.processes(), 5)


@pytest.mark.parametrize(
    ("prelude", "flags", "cause"),
    [
        (
            "ulimit -v 2000000",
            "--batch=400000",
            "while checking and tuning kernels: batch 400000 needs",
        ),
        (
            f"mount -t tmpfs none {FASHION_MNIST}",
            "--data=fashion-mnist",
            "while opening the data: fashion-mnist",
        ),
    ],
)
def test_a_host_short_of_memory_or_data_is_named(hosts, prelude, flags, cause):
    (hosts.folder / "host2.sh").write_text(prelude)
    words = ("train", "convnet", "--steps=3", flags, *["--image-size=8"] * ("batch" in flags))
    record = on_first(hosts).record(*words, "--hosts", hosts.addresses, code=1)
    assert record["message"].startswith(f"rank 1 on host2 failed {cause}")
    wait_for(lambda: not hosts.processes(), 3)


def test_another_version_is_refused(hosts):
    version = subprocess.check_output([PROGRAM, "--version"]).split()[1]
    other = shutil.copy(PROGRAM, hosts.folder / "other")
    other.write_bytes(PROGRAM.read_bytes().replace(version, b"9" + version[1:]))
    (hosts.folder / "host2.sh").write_text(f"mount --bind {other} {PROGRAM}")
    record = on_first(hosts).record(*SMALL, "--steps=3", "--hosts", hosts.addresses, code=1)
    assert "versions differ: rank 1 on host2 has trainmark 9" in record["message"]


def test_idle_infiniband_is_warned_of(hosts):
    port = "/sys/class/infiniband/mlx5_0/ports/1"
    prelude = f"mount -t tmpfs none /sys/class; mkdir -p {port}; echo '4: ACTIVE' >{port}/state"
    (hosts.folder / "host2.sh").write_text(prelude)
    record = on_first(hosts).record(*SMALL, "--steps=3", "--hosts", hosts.addresses)
    assert any("InfiniBand is up but idle: rank 1" in warning for warning in record["warnings"])


@pytest.mark.full
@pytest.mark.parametrize("hosts", [3], indirect=True)
def test_a_suite_on_every_host_and_the_slow_port_that_check_finds(hosts):
    (hosts.folder / "s.yaml").write_text(
        "cases:\n- {probe: storage, on: every-node, path: ., file-size: 4MiB, duration: 0.2}\n"
        "- {probe: network, on: all-nodes, pairs: yes, duration: 0.5, max-size: 256KiB}\n"
    )
    hosts.limit(2, RATE / 10)
    trainmark = on_first(hosts)
    *cases, summary = trainmark.records("run", "s.yaml", f"--hosts={hosts.addresses}")
    assert sorted(case["system"]["host"] for case in cases[:3]) == ["host1", "host2", "host3"]
    assert len(summary["cases"]) == 4
    problems = trainmark.record("check", "--tolerance=0.7", code=1)["problems"]
    assert [note["host"] for note in problems if note["kind"] in ("port", "link")] == ["host2"]
    again = trainmark.records("run", "s.yaml", f"--hosts={hosts.addresses}", "--resume")
    assert sorted(again[-1]["cases"]) == sorted(summary["cases"])
