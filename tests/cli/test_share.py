"""`share`: on real cores, and on the doubles of a GPU."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from gpu_doubles import MigCard, slices
from processes import is_gone, proc_file, wait_for, worker_with
from running import value

SMALL = ("--image-size=8", "--batch=2", "--tune=0")
ON_CPU = ("share", "convnet", *SMALL, "--duration=0.2")
ON_GPU = (*ON_CPU, "--threads=1")
TENANTS = """\
- infer: convnet
  name: <web>
  rate: 300
  p99: 10s
  portion: 50
- train: convnet
  portion: 50
  batch: 3
"""
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one CPU")


def children_of(pid):
    return [int(child) for child in proc_file(pid, f"task/{pid}/children").split()]


def family_of(process):
    """The worker, its caretaker and two tenants, once all have started."""
    worker = worker_with(process, "share")
    wait_for(lambda: len(children_of(worker)) == 3)
    return worker, *children_of(worker)


@needs_two_cores
def test_tenants_of_a_file_run_alone_and_then_together_on_their_own_cores(trainmark, tmp_path):
    (tmp_path / "t.yaml").write_text(TENANTS)
    record = trainmark.record("share", "--tenants=t.yaml", *SMALL, "--duration=0.4")
    web, training = tenants = record["tenants"]
    assert (record["config"]["mode"], web["name"], training["config"]["batch"]) == (
        "cores",
        "<web>",
        3,
    )
    assert web["seat"]["cpus"] != training["seat"]["cpus"]
    assert value(web, "requests") == value(web["alone"], "requests")
    for tenant in tenants:
        ratio = value(tenant, "latency_mean") / value(tenant["alone"], "latency_mean")
        assert value(tenant, "slowdown") == pytest.approx(ratio)
        assert 0 < value(tenant, "core_activity") <= 1
    assert value(training, "throughput") == pytest.approx(
        3 / value(training, "latency_mean"), rel=0.2
    )
    for total, own in (("goodput", "goodput"), ("total_memory", "peak_memory")):
        assert value(record, total) == pytest.approx(sum(value(tenant, own) for tenant in tenants))
    assert value(record, "slowdown") == max(value(tenant, "slowdown") for tenant in tenants)
    trainmark("report")
    page = (tmp_path / "trainmark-results" / "report.html").read_text()
    assert "&lt;web&gt;" in page and "<web>" not in page
    assert record["proof"] in page


def test_late_steps_are_no_goodput_and_a_cpu_has_no_mig(trainmark):
    mig, shared = trainmark.records(*ON_CPU, "--mode=mig,timeslice", "--p99=1us")
    assert (mig["status"], value(mig, "throughput")) == ("unsupported", None)
    assert "needs a GPU" in mig["message"]
    assert value(shared, "goodput") == 0 < value(shared, "throughput")
    assert (
        "64 cores"
        in trainmark.record(
            *ON_CPU, "--tenants=64", code=3, preexec_fn=lambda: os.sched_setaffinity(0, {0})
        )["message"]
    )


@needs_two_cores
def test_a_tenant_that_escapes_its_cores_fails_the_proof(trainmark):
    process = trainmark.start(*ON_CPU, "--duration=0.7", "--json")
    tenant = family_of(process)[-1]

    def widen():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(tenant, os.sched_getaffinity(0))
        return is_gone(tenant)

    wait_for(widen)
    (record,) = trainmark.finish(process).records
    assert "--mode cores is not in force" in record["message"]
    assert not any(tenant["metrics"] or "alone" in tenant for tenant in record["tenants"])


def test_every_mistake_in_a_tenants_file_is_named_by_its_line(trainmark, tmp_path):
    (tmp_path / "t.yaml").write_text(
        "- infer: resnet5\n- train: convnet\n  bach: 3\n- infer: convnet\n  rate: fast\n"
        "  train: convnet\n- rate: 3\n- infer: a3c\n- infer: convnet\n  batch: [1, 2]\n"
    )
    saying = [
        "t.yaml:1: unknown model 'resnet5'",
        "t.yaml:3: 'bach' is not a setting of one tenant. Did you mean batch?",
        "t.yaml:5: rate: 'fast' is not a number",
        "t.yaml:6: the model is given twice",
        "t.yaml:7: this names no model",
        "t.yaml:8: a3c cannot answer requests",
        "t.yaml:10: batch takes one value",
    ]
    trainmark.refuses("share", "--tenants=t.yaml", saying=saying)
    for text, cause in (
        ("", "holds no list"),
        ("a: [", "not valid YAML"),
        ("infer: x", "expected a list"),
    ):
        (tmp_path / "t.yaml").write_text(text)
        trainmark.refuses("share", "--tenants=t.yaml", saying=["t.yaml:", cause])
    trainmark.refuses("share", "--tenants=none.yaml", saying="none.yaml")
    (tmp_path / "t.yaml").write_text(
        "- {train: convnet, task: infer}\n- {infer: convnet, slice: 9z}\n"
    )
    trainmark.refuses("share", "--tenants=t.yaml", saying=[":1: 'train' and", ":2: slice: '9z'"])
    trainmark.refuses("share", saying="name a model")
    trainmark.refuses(*ON_CPU, "--tenants=0", saying="--tenants: 0 is outside")
    (tmp_path / "s.yaml").write_text("cases:\n- share: convnet\n  reconfigure: yes\n")
    trainmark.refuses("run", "s.yaml", saying="s.yaml:3: 'reconfigure' is not a setting")


def test_mig_uses_the_slices_that_exist(gpu, tmp_path):
    card = MigCard(tmp_path, slices("1g@0", "2g@2", "3g@4"))
    record = gpu.record(*ON_GPU, "--duration=0.6", env=card.environment(root=0))
    assert record["config"]["mode"] == "mig"
    assert [tenant["seat"]["slice"] for tenant in record["tenants"]] == ["3g.40gb", "2g.20gb"]
    assert len({tenant["gpu"]["uuid"] for tenant in record["tenants"]}) == 2
    assert all(
        value(tenant, "gpu_sm_activity") == pytest.approx(0.1) for tenant in record["tenants"]
    )
    owners = {slice["profile"]: slice.get("tenant") for slice in record["layout"]["slices"]}
    assert owners == {"3g.40gb": "convnet #1", "2g.20gb": "convnet #2", "1g.10gb": None}
    lacking = gpu.record(*ON_GPU, "--slice=1g", env=card.environment(), code=3)
    assert "no 1g slice is left for convnet #2" in lacking["message"]
    granted = record["tenants"][1]["seat"]["uuid"]
    held = gpu.record(
        *ON_GPU, "--tenants=1", "--duration=1.6", env=card.environment(visible=granted)
    )
    assert held["config"]["slice"] == "2g.20gb"
    assert value(held, "energy_per_sample") == pytest.approx(
        300 / value(held, "throughput"), rel=0.05
    )


def test_one_shared_slice_is_not_passed_off_as_several(gpu, tmp_path):
    card = MigCard(tmp_path, slices("1g@0", "1g@1"))
    _, shared = gpu.records(*ON_GPU, "--mode=mig,mps", env=card.environment())
    assert any("other slices are idle" in warning for warning in shared["warnings"])
    said = " ".join(gpu("report").stdout.split())
    for words in ("MIG, 2 x 1g.10gb", "MPS, all in one 1g.10gb", "not have the same hardware"):
        assert words in said


def test_a_suite_repartitions_only_when_told_and_puts_the_layout_back(gpu, tmp_path):
    card = MigCard(tmp_path, before := slices("4g@0"))
    (tmp_path / "s.yaml").write_text(
        "cases:\n- {share: convnet, tenants: 1, slice: [1g, 4g, 5g, whole]}\n"
    )
    words = ("run", "s.yaml", *ON_GPU[2:], "--device=cuda")
    for flags, expected in (((), [0, 1, 0, 0]), (("--reconfigure",), [1, 1, 0, 0])):
        records = gpu.records(*words, *flags, env=card.environment())[:-1]
        assert [record["status"] for record in records] == [
            ("unsupported", "ok")[i] for i in expected
        ]
        assert card.state == before
    assert [record["config"]["slice"] for record in records[:2]] == ["1g.10gb", "4g.40gb"]
    assert "16 SMs" in (tmp_path / "trainmark-results" / "report.html").read_text()


def test_green_contexts_and_mps_divide_by_portion(gpu, tmp_path):
    card = MigCard(tmp_path, None)
    (tmp_path / "t.yaml").write_text(
        "- {infer: convnet, portion: 67}\n- {train: convnet, portion: 33}\n"
    )
    words = ("share", "--tenants=t.yaml", *ON_GPU[2:], "--mode=green,mps,timeslice,mig")
    green, mps, sliced, mig = gpu.records(*words, env=card.environment(multiprocessors=30))
    assert [tenant["gpu"]["multiprocessors"] for tenant in green["tenants"]] == [16, 8]
    assert [tenant["seat"]["thread_percentage"] for tenant in mps["tenants"]] == [67, 33]
    assert [record["tenants"][0]["driver"]["mps"] for record in (green, mps, sliced)] == [
        False,
        True,
        False,
    ]
    assert not any(
        "MIG" in record["proof"] or "layout" in record for record in (green, mps, sliced)
    )
    assert (mig["status"], card.state) == ("unsupported", None)
    daemon, folder = (card.folder / "daemon").read_text().split()
    assert is_gone(daemon) and not Path(folder).exists()


@pytest.mark.parametrize(
    ("mode", "settings", "code", "saying"),
    [
        ("mps", {"faults": "mps-unreachable"}, 1, "runs without MPS"),
        ("mps", {"faults": "mps-unreachable,mps-untold"}, 1, "lists 0 of the 2"),
        ("mps", {"faults": "mps-refuses"}, 3, "already running"),
        ("timeslice", {"faults": "mps-everywhere"}, 1, "runs under MPS"),
        ("green", {"faults": "green-ignored", "multiprocessors": 16}, 1, "not in force"),
        ("green", {}, 3, "cannot split 2 multiprocessors"),
        ("mig", {"faults": "other-slice"}, 1, "in place of MIG-"),
    ],
)
def test_a_mode_that_is_not_in_force_gives_no_figures(gpu, tmp_path, mode, settings, code, saying):
    card = MigCard(tmp_path, slices("3g@0", "3g@4") if mode == "mig" else None)
    record = gpu.record(*ON_GPU, f"--mode={mode}", env=card.environment(**settings), code=code)
    assert saying in record["message"]
    assert value(record, "throughput") is None


@pytest.mark.parametrize("victim", ["tenant", "worker", "program", "interrupt"])
def test_a_death_leaves_no_daemon_and_no_partition(gpu, tmp_path, victim):
    card = MigCard(tmp_path, before := slices("1g@6"))
    words = (*ON_GPU, "--mode=mps", "--reconfigure", "--duration=100", "--json")
    process = gpu.start(*words, env=card.environment())
    worker, *others = family_of(process)
    assert card.state == slices("7g@0")
    daemon, folder = (card.folder / "daemon").read_text().split()
    wait_for(lambda: list(Path(folder).glob("client-*")))
    pid = {"tenant": others[-1], "worker": worker}.get(victim, process.pid)
    os.kill(pid, signal.SIGINT if victim == "interrupt" else signal.SIGKILL)
    outcome = gpu.finish(process)
    assert card.state == before
    assert not Path(folder).exists()
    wait_for(lambda: all(is_gone(pid) for pid in (daemon, worker, *others)), seconds=5)
    assert outcome.code == {"program": -9, "interrupt": 130}.get(victim, 1)
    if victim == "tenant":
        first, second = outcome.records[0]["tenants"]
        assert (first["status"], second["status"]) == ("interrupted", "failed")
        assert "killed by signal 9" in second["message"]


def test_migperf_sets_mig_against_mps_on_a_gpu_and_cores_on_a_cpu(trainmark):
    def planned(*words):
        return [
            case["config"]
            for case in trainmark.record("run", "migperf", "--dry-run", "--small", *words)[
                "planned"
            ]
        ]

    on_gpu = planned("--device=cuda")
    assert {case.get("slice") for case in on_gpu} == {"1g", "2g", "3g", "4g", "7g", "whole", None}
    assert {case.get("mode") for case in on_gpu} == {"mig", "mps", None}
    assert {case.get("mode") for case in planned()} == {"cores", "timeslice", None}
