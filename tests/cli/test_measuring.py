"""Probes, telemetry and profiles. Speeds are judged in benchmarks/, and only sense is here."""

import json
import os
import subprocess
import sys

import pytest

from running import MODEST_PEAK, model_flops, value

SMALL = ("train", "resnet20", "--batch", 4, "--image-size", 16)


def test_probe_compute(trainmark):
    record = trainmark.record("probe", "compute", "--duration=0.5", "--soak", 0.5, *MODEST_PEAK)
    series = record["series"]
    assert record["metrics"]["flop_rate"]["low"] < value(record, "flop_rate")
    assert value(record, "peak_flop_rate") >= max(
        value(record, "flop_rate"), *series["matmul_flop_rate"]
    )
    assert series["matmul_size"][0] == 64
    assert len(series["matmul_size"]) == len(series["matmul_flop_rate"])
    assert len(series["soak_seconds"]) == len(series["soak_flop_rate"]) > 1
    assert value(record, "soak_results_checked") > 2
    assert value(record, "soak_drop") < 1


def test_a_bare_soak_lasts_for_the_duration(trainmark):
    record = trainmark.record("probe", "--soak", "compute", "--duration=0.2", *MODEST_PEAK)
    assert record["config"]["soak"] == 0.2


def test_probe_memory(trainmark):
    record = trainmark.record("probe", "memory", "--duration=0.2")
    sizes, rates = record["series"]["working_set"], record["series"]["bandwidth"]
    assert sizes == sorted(sizes)
    assert sizes[-1] >= 4 * (record["system"]["l3_cache"] or 0)
    assert rates[-1] == value(record, "bandwidth")
    assert min(value(record, "copy_bandwidth"), value(record, "triad_bandwidth")) > 0
    assert {pair["memory_node"] for pair in record["numa"]} == set(
        range(len(record["system"]["numa"]))
    )


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_every_pair_of_numa_nodes_is_tried(trainmark):
    # hwloc believes this description, and really pins and binds by it.
    machine = {"HWLOC_SYNTHETIC": "numa:2 core:1 pu:1", "HWLOC_THISSYSTEM": "1"}
    record = trainmark.record("probe", "memory", "--duration=0.1", env=machine)
    pairs = {(pair["cpu_node"], pair["memory_node"]): pair for pair in record["numa"]}
    assert set(pairs) == {(0, 0), (0, 1), (1, 0), (1, 1)}
    unknown = [pair for pair in pairs.values() if pair["bandwidth"] is None]
    assert len(unknown) == sum("left out" in warning for warning in record["warnings"])


def test_probes_refuse_what_they_cannot_do(trainmark):
    trainmark.refuses("probe", saying="compute, memory, bus, storage or network")
    trainmark.refuses("probe", "compute", "--soak", "ten", saying="--soak: 'ten' is not a number")
    trainmark.refuses("probe", "memroy", saying="Did you mean memory?")
    record = trainmark.record("probe", "compute", "--precision=fp16", code=3)
    assert value(record, "flop_rate") is None


@pytest.mark.alone
def test_training_names_its_share_of_the_ceiling(trainmark):
    record = trainmark.record(*SMALL, "--steps=4", "--profile")
    share, kernels = record["metrics"]["ceiling_share"], record["profile"]["kernels"]
    carried_out = sum(kernel["flops"] for kernel in kernels) / sum(map(model_flops, kernels))
    assert share["value"] == pytest.approx(
        carried_out * value(record, "flop_rate") / value(record, share["denominator"])
    )
    # The sanitizers slow the ceiling's loop, which is ours, and not oneDNN's kernels.
    assert 0 < share["value"] < 1
    assert 0 < value(record, "cpu_utilization") <= 1
    assert record["metrics"]["energy"]["unit"] == "J"


@pytest.mark.alone
def test_other_work_on_the_cores_is_noticed(trainmark):
    def on_one_cpu():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"], preexec_fn=on_one_cpu)
    try:
        record = trainmark.record(*SMALL, "--duration=1", preexec_fn=on_one_cpu)
    finally:
        rival.kill()
        rival.wait()
    assert value(record, "contention") > 0.3
    assert any("Other work took" in warning for warning in record["warnings"])


def test_a_profiles_parts_sum_to_the_step(trainmark):
    record = trainmark.record(*SMALL, "--steps=4", "--profile")
    profile, passes = record["profile"], record["profile"]["passes"]
    assert sum(passes.values()) == pytest.approx(profile["step_seconds"])
    assert min(passes.values()) >= 0
    busy = passes["forward"] + passes["backward"] + passes["update"]
    assert value(record, "device_busy") == pytest.approx(busy / profile["step_seconds"])
    for table in ("operators", "layers", "kernels"):
        assert sum(row.get("seconds", 0) for row in profile[table]) == pytest.approx(busy)
    assert sum(map(model_flops, profile["kernels"])) == 4 * value(record, "training_flops")
    for role in ("weights", "gradients", "optimizer", "activations"):
        assert sum(row.get(role, 0) for row in profile["layers"]) == value(record, f"memory_{role}")
    layers = {row["name"]: row for row in profile["layers"]}
    assert layers["layer3.1.conv1"]["weights"] == 64 * 64 * 9 * 4

    peak, bandwidth = value(record, "ceiling_flop_rate"), value(record, "ceiling_bandwidth")
    for kernel in profile["kernels"]:
        least = max(kernel["flops"] / peak, kernel["bytes"] / bandwidth)
        assert kernel["ceiling_share"] == pytest.approx(least / kernel["seconds"])
    below = [kernel for kernel in profile["kernels"] if kernel["ceiling_share"] < 0.9]
    assert profile["below_ceiling"] == below[:5]

    trace = json.loads((trainmark.folder / "trainmark-results" / profile["trace"]).read_text())
    step, *rest = trace["traceEvents"]
    kernels = rest[: int(sum(kernel["calls"] for kernel in profile["kernels"]))]
    ends = [step["ts"]] + [event["ts"] + event["dur"] for event in kernels]
    # Perfetto needs the events of a thread to nest, and these to follow one another.
    assert all(
        e["ph"] == "X" and e["ts"] >= end - 0.01 for e, end in zip(kernels, ends, strict=False)
    )
    assert ends[-1] <= step["ts"] + step["dur"]


def test_profiling_changes_neither_the_timed_steps_nor_the_weights(trainmark):
    words = (*SMALL, "--steps=4", "--tune=0")
    trainmark.record(*words, "--save=plain")
    record = trainmark.record(*words, "--save=profiled", "--profile")
    assert (len(record["series"]["loss"]), len(record["series"]["step_seconds"])) == (4, 2)
    assert (trainmark.folder / "plain").read_bytes() == (trainmark.folder / "profiled").read_bytes()
    text = trainmark(*words, "--profile").stdout
    assert all(
        part in text
        for part in ("backward", "Below their ceiling", "Memory by layer", "limited by")
    )


@pytest.mark.parametrize("case", ["wgan_gp --image-size=16", "a3c", "gpt2 --seq=8 --accumulate=4"])
def test_plans_that_run_several_times_take_no_more_than_the_step(trainmark, case):
    words = ("train", *case.split(), "--size=tiny", "--batch=2", "--steps=3", "--tune=0")
    record = trainmark.record(*words, "--profile")
    assert min(record["profile"]["passes"].values()) >= -1e-12
    assert 0.1 < value(record, "device_busy") <= 1
