"""The probes and `system` on the doubles of NVIDIA's libraries."""

import copy
import os

import pytest

from gpu_doubles import LIBRARIES, environment
from running import value
from stored import store

BUS = ("probe", "bus", "--max-size=64KiB", "--duration=0.001")
# The double's rate from pinned memory to a GPU. Its README has the others' shares of it.
RATE = 1e3
CURVES = {
    "bandwidth": RATE,
    "to_host_bandwidth": 0.8 * RATE,
    "both_ways_bandwidth": 2 * 0.8 * RATE,  # the slower direction ends last
    "pageable_bandwidth": 0.5 * RATE,
    "pageable_to_host_bandwidth": 0.4 * RATE,
    "pageable_both_ways_bandwidth": 2 * 0.4 * RATE,
}


def slow_bus(**settings):
    """So slow that the host's own speed does not show."""
    return environment(**{"bus_kbps": 1} | settings)


def about(rate):
    return pytest.approx(rate, rel=0.02)


def warned(record, text):
    return any(text in warning for warning in record["warnings"])


def test_the_bus_is_measured_in_each_direction_and_between_all_gpus(gpu):
    outcome = gpu(*BUS, env=slow_bus(count=3, top_pcie_generation=4))
    (record,) = gpu.saved()
    assert outcome.code == 0 and record["config"]["gpu"] == "test double"
    assert record["series"]["size"] == [3 * 32 * 32, 16 << 10, 64 << 10]
    for name, rate in CURVES.items():
        assert value(record, name) == about(rate)
        assert record["series"][name] == about([rate] * 3)
    assert warned(record, "too small to reach the bus's plateau")

    gpus, peers = record["bus"]["gpus"], record["bus"]["peers"]
    assert [(row["gpu"], row["bandwidth"], row["to_host"]) for row in gpus] == [
        (index, about(RATE), about(0.8 * RATE)) for index in range(3)
    ]
    assert [(row["from"], row["to"], row["is_direct"], row["bandwidth"]) for row in peers] == [
        (a, b, True, about(3 * RATE)) for a in range(3) for b in range(3) if a != b
    ]
    assert {row["link"] for row in (record["bus"], *gpus, *peers)} == {"PCIe 4 x16"}
    assert value(record, "peer_bandwidth_least") == about(3 * RATE)
    for words in ("PCIe 4 x16 (31.5 GB/s each way)", "from all GPUs at once", "GPU 2 to GPU 1"):
        assert words in outcome.stdout


def test_copies_on_all_gpus_are_added_up(gpu):
    """The host's clock times them, and a step is one copy on each GPU and a wait for each."""
    words = ("probe", "bus", "--max-size=1KiB", "--duration=0.001")
    record = gpu.record(*words, env=slow_bus(wait_us=1000))
    for name in ("all_gpus_bandwidth", "all_gpus_to_host_bandwidth"):
        assert 0 < value(record, name) <= 2 * 1024 / 2e-3


def test_a_link_slower_than_the_copies_is_not_theirs(gpu):
    env = slow_bus(bus_kbps=1000, nvlinks=1, nvlink_mbps=2)
    for row in gpu.record(*BUS, env=env)["bus"]["peers"]:
        assert row["nominal"] is None and "faster than 1 NVLink" in row["reason"]


def test_the_sizes_end_at_what_memory_allows(gpu):
    words = ("probe", "bus", "--duration=0.001", "--device=cuda:1")
    record = gpu.record(*words, env=slow_bus(memory_mib=100))
    assert record["series"]["size"][-3:] == [1 << 20, 4 << 20, 16 << 20]
    assert warned(record, "Free memory allowed copies only up to 16.0 MiB")
    assert record["gpu"]["index"] == 1 and record["bus"]["gpus"] == record["bus"]["peers"] == []
    refused = gpu.record(*words, "--max-size=32MiB", env=slow_bus(memory_mib=100), code=3)
    assert "the GPU has 100 MiB. --max-size" in refused["message"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_each_numa_node_is_measured_or_named_as_left_out(gpu):
    machine = {"HWLOC_SYNTHETIC": "numa:2 core:1 pu:1", "HWLOC_THISSYSTEM": "1"}
    record = gpu.record(*BUS, env=slow_bus(count=1) | machine)
    rows = {row["node"]: row for row in record["bus"]["nodes"]}
    for node in (0, 1):
        assert (node in rows) != warned(record, f"NUMA node {node} was left out")
    for row in rows.values():
        assert (row["bandwidth"], row["to_host"]) == about((RATE, 0.8 * RATE))


# In GB/s and one direction, as PCI-SIG's rates and line codes give them.
@pytest.mark.parametrize(
    ("generation", "width", "nominal"),
    [(1, 16, 4), (2, 16, 8), (3, 16, 15.754), (4, 8, 15.754), (5, 16, 63.015), (6, 16, 121)],
)
def test_the_nominal_rate_of_pcie(gpu, generation, width, nominal):
    link = {"top_pcie_generation": generation, "pcie_width": width}
    record = gpu.record(*BUS, env=slow_bus(count=1, **link))
    assert record["bus"]["link"] == f"PCIe {generation} x{width}"
    assert value(record, "nominal_bandwidth") == pytest.approx(nominal * 1e9, rel=1e-4)
    assert warned(record, "ran as PCIe 4 x8, though it can be PCIe 4 x16") == (width == 8)


def test_the_nominal_rate_of_nvlink(gpu):
    """NVIDIA gives 300 GB/s each way for an A100, 450 for an H100, and 75 to an AC922's host."""

    def bus(far_end, links, on_the_wire=25000):
        env = slow_bus(count=3, nvlinks=links, nvlink_far_end=far_end, nvlink_mbps=on_the_wire)
        found = gpu.record(*BUS, env=env)["bus"]
        return found, {(row["from"], row["to"]): row["nominal"] for row in found["peers"]}

    host, peers = bus(far_end=0, links=12)
    assert (peers[0, 1], peers[1, 0], peers[0, 2], host["nominal"]) == (300e9, 300e9, 121e9, 121e9)
    assert set(bus(far_end=2, links=18, on_the_wire=26562)[1].values()) == {450e9}
    host, _ = bus(far_end=1, links=3, on_the_wire=25781)
    assert (host["link"], host["nominal"]) == ("3 NVLinks", 75e9)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"top_pcie_generation": 7}, "the rate of PCIe 7 x16 is not known"),
        ({"nvml_unsupported": "nvmlDeviceGetCurrPcieLinkWidth"}, "answers Not Supported"),
        ({"faults": "nvml-mismatch"}, "NVML does not start"),
    ],
)
def test_an_unknown_link_has_a_reason(gpu, settings, reason):
    record = gpu.record(*BUS, env=slow_bus(count=1, **settings))
    assert value(record, "bandwidth") == about(RATE) and value(record, "nominal_bandwidth") is None
    assert reason in record["metrics"]["nominal_bandwidth"]["reason"]
    assert reason in record["bus"]["reason"]


def test_without_peer_access_copies_go_through_the_host(gpu):
    outcome = gpu(*BUS, env=slow_bus(peer_access=0, nvlinks=12))
    peers = gpu.saved()[0]["bus"]["peers"]
    assert [(row["is_direct"], row["link"]) for row in peers] == [(False, "PCIe 6 x16")] * 2
    assert "through the host" in outcome.stdout


@pytest.mark.parametrize("fault", ["out-of-memory=2", "no-pinning"])
def test_another_gpu_that_cannot_take_part_is_left_out(gpu, fault):
    record = gpu.record(*BUS, env=slow_bus(count=3, faults=fault, faulty_gpu=1))
    assert [row["gpu"] for row in record["bus"]["gpus"]] == [0, 2]
    assert warned(record, "GPU 1 was left out")


@pytest.mark.parametrize(
    ("probe", "fault", "faulty_gpu", "code", "cause"),
    [
        ("bus", "flipped-bit=2", 0, 1, "between GPU 0 (test double) and the host arrived changed"),
        ("bus", "flipped-bit=2", 1, 1, "GPU 1 (test double) and"),
        ("bus", "no-pinning", 0, 3, "cannot pin 64.0 KiB of host memory"),
        ("bus", "lost-gpu-in-copy=30", 0, 1, "GPU 0 (test double): cu"),
        ("bus", "lost-gpu-in-copy=3", 1, 1, "GPU 1 (test double): cu"),
        ("bus", "nvml-lost-gpu=1", 0, 1, "has fallen off the bus"),
        ("bus", "ecc-uncorrected", 0, 1, "had 2 uncorrected ECC errors"),
        ("bus", "driver-mismatch", 0, 3, "the machine needs a restart"),
        ("compute", "flipped-bit", 0, 1, "the GPU got multiply-adds wrong"),
        ("compute", "lost-gpu=2", 0, 1, "CUDA_ERROR_LAUNCH_FAILED"),
        ("memory", "flipped-bit", 0, 1, "other data than was written"),
        ("memory", "lost-gpu=2", 0, 1, "CUDA_ERROR_LAUNCH_FAILED"),
    ],
)
def test_a_fault_leaves_a_cause_and_no_speed(gpu, probe, fault, faulty_gpu, code, cause):
    env = slow_bus(faults=fault, faulty_gpu=faulty_gpu, nvml_delay_ms=1)
    record = gpu.record("probe", probe, *BUS[2:], env=env, code=code)
    assert cause in record["message"]
    rates = [each["value"] for each in record["metrics"].values() if each["unit"].endswith("/s")]
    assert set(rates) == {None}


def test_the_ceilings_of_a_gpu(gpu):
    env = environment(multiprocessors=1, l2_kib=64)
    words = ("probe", "compute", "--soak", "0.05", "--duration=0.01", "--precision=fp32,bf16")
    for record in gpu.records(*words, env=env):
        assert record["config"]["gpu"] == "test double" and record["config"]["soak"] == 0.05
        assert 0 < value(record, "flop_rate") <= value(record, "peak_flop_rate")
        assert value(record, "matmul_flop_rate") == max(record["series"]["matmul_flop_rate"])
        assert record["series"]["matmul_size"][0] == 64
        assert value(record, "soak_results_checked") >= 2

    record = gpu.record("probe", "memory", "--duration=0.01", env=env)
    # Eight times L2 and the largest L1 that there is.
    assert record["series"]["working_set"][-1] == 8 * (64 + 256) << 10
    assert record["series"]["bandwidth"][-1] == value(record, "bandwidth") > 0
    assert value(record, "copy_bandwidth") > 0 and value(record, "triad_bandwidth") > 0
    refused = gpu.record("probe", "memory", env=environment(memory_mib=2), code=3)
    assert "too little to get past the caches" in refused["message"]


def test_system_lists_the_gpus_and_where_each_library_is(gpu):
    lacking = "nvmlDeviceGetTotalEccErrors"
    env = environment(visible="1", nvlinks=12, top_pcie_generation=5, nvml_unsupported=lacking)
    outcome = gpu("system", "--require=cuda", env=env)
    (record,) = gpu.saved()
    (card,) = record["system"]["gpus"]
    assert (card["index"], card["bus_id"], card["nvlink_rate"]) == (0, "0000:e1:00.0", 300e9)
    assert outcome.code == 0 and "on PCIe 5 x16, 12 NVLinks with 300 GB/s" in outcome.stdout
    found = {library["name"]: library["path"] for library in record["gpu_libraries"]}
    assert set(found) == {"NVIDIA's driver", "cuDNN", "cuBLASLt", "NVRTC", "NCCL", "NVML"}
    assert all(
        path.startswith(str(LIBRARIES)) and path in outcome.stdout for path in found.values()
    )
    assert {"gpu": 0, "query": lacking, "code": 3, "meaning": "Not Supported"} in record[
        "nvml_failures"
    ]


def test_a_missing_library_is_named_and_the_bus_needs_none_but_the_driver(gpu, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(LIBRARIES / "libcuda.so.1")
    env = slow_bus() | {"TRAINMARK_CUDA_PATH": str(tmp_path)}
    record = gpu.record("system", "--require=cuda", env=env, code=3)
    problems = {each["name"]: each.get("problem") for each in record["gpu_libraries"]}
    assert "(libcudnn.so.9) was not found" in problems["cuDNN"]
    assert problems["NVIDIA's driver"] is None and "was not found" in record["message"]
    record = gpu.record(*BUS, env=env)
    assert value(record, "bandwidth") == about(RATE) and value(record, "gpu_power") is None
    assert record["metrics"]["gpu_power"]["reason"].startswith("NVML ")


@pytest.mark.parametrize(
    "words", [("probe", "bus"), ("probe", "memory", "--device=cuda"), ("system", "--require=cuda")]
)
def test_with_no_gpu_the_exit_code_is_3(trainmark, words):
    outcome = trainmark(*words)
    (record,) = trainmark.saved()
    assert (outcome.code, record["status"]) == (3, "unsupported")
    assert record["message"] in outcome.stderr
    assert "GPU" in record["message"] or "CUDA" in record["message"]


def test_the_bus_is_measured_only_on_a_gpu_that_is_there(gpu):
    assert "only on a GPU" in gpu.record(*BUS, "--device=cpu", code=3)["message"]
    assert "numbered 0 to 1" in gpu.record(*BUS, "--device=cuda:2", code=3)["message"]


def test_suites_adapt_to_a_gpu(gpu):
    def plan(suite, *flags):
        planned = gpu.record("run", suite, "--dry-run", *flags)["planned"]
        return [case["config"] | {"remark": case["remark"]} for case in planned]

    def batches(cases):
        return {case["batch"] for case in cases if case.get("model") == "resnet50"}

    on_gpu, on_cpu = plan("datasets"), plan("datasets", "--device=cpu")
    assert on_gpu[0]["probe"] == "bus" and not on_gpu[0]["remark"] and on_cpu[0]["remark"]
    assert (batches(on_gpu), batches(on_cpu)) == ({64}, {16})
    assert {case["precision"] for case in plan("quick")} == {"fp32", "fp16"}
    assert {case["precision"] for case in plan("quick", "--device=cpu")} == {"fp32"}


SUITE = """\
cases:
  - {probe: bus, max-size: 64KiB, duration: 0.001}
  - {train: convnet, data: cifar10, look-alike: 10, image-size: 8, transfer: uint8, batch: 2,
     steps: 3, tune: 0}
"""


def test_a_suite_says_how_much_of_the_bus_a_dataset_needs(gpu, tmp_path):
    (tmp_path / "s.yaml").write_text(SUITE)
    outcome = gpu("run", "s.yaml", env=slow_bus(count=1))
    records = {record["command"]: record for record in gpu.saved()}
    bus, training = records["probe"], records["train"]
    assert outcome.code == 0 and value(training, "transfer_bytes") == 3 * 8 * 8
    assert "cifar10 look-alike: training convnet on test double needs " in outcome.stdout
    assert (
        "What training needs of the bus" in (tmp_path / "trainmark-results/report.html").read_text()
    )

    # Two ranks, whose batches of 100 images lie between the second and the third size.
    bus["series"]["bandwidth"] = [1e3, 192e3, 1e9]
    for throughput, finding in (
        (200, "10% of the bus, so a faster bus would change nothing."),
        (1400, "70% of the bus, so a faster bus would help only a faster GPU."),
        (1800, "90% of the bus, so a faster bus would help."),
    ):
        changed = copy.deepcopy(training)
        changed["config"] |= {"ranks": 2, "batch": 100}
        changed["metrics"]["throughput"] = {"value": throughput, "unit": "samples/s"}
        changed["metrics"]["upload_time"]["value"] = 0.01
        folder = store(tmp_path / str(throughput), [bus, changed])
        assert any(finding in line for line in gpu.record("report", folder)["findings"])

    # Its own copies took nine tenths of a step of half a second, whatever the probe's could do.
    changed["metrics"]["throughput"]["value"] = 400
    changed["metrics"]["upload_time"]["value"] = 0.45
    findings = gpu.record("report", store(tmp_path / "own", [bus, changed]))["findings"]
    assert any("90% of the bus, so a faster bus would help." in line for line in findings)


def test_without_a_gpu_the_suite_goes_on(trainmark, tmp_path):
    (tmp_path / "s.yaml").write_text(SUITE)
    statuses = [record["status"] for record in trainmark.records("run", "s.yaml")]
    assert statuses == ["unsupported", "ok", "ok"]


def test_every_gpu_is_probed_and_none_is_pooled_with_another(gpu):
    words = ("probe", "memory", "--device=cuda:all", "--duration=0.01")
    first, second = gpu.records(*words, env=environment(faults="lost-gpu=1", faulty_gpu=1), code=1)
    assert (first["status"], second["status"]) == ("ok", "failed")
    assert second["run"]["case"] != first["run"]["case"]
    assert gpu.record(*words, "--device=cuda:1")["gpu"]["index"] == 1
    (finding,) = (line for line in gpu.record("report")["findings"] if "between" in line)
    assert "test double #0" in finding and "test double #1" in finding
