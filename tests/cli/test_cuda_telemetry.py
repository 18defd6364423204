"""What records say of a GPU, against the constants of NVML's double."""

import pytest

from gpu_doubles import OnDoubles, environment
from running import value
from test_ranks import pytestmark as needs_mpi

pytestmark = pytest.mark.xdist_group("telemetry")

BUS = ("probe", "bus", "--max-size=1KiB")
# Its main figure takes two seconds, which is enough for every mean.
LONG = (*BUS, "--duration=8")
SHORT = (*BUS, "--duration=0.001")
MODEL = ("convnet", "--image-size=8", "--batch=2", "--tune=0", "--threads=1")
ACTIVITIES = {
    "gpu_sm_activity": 0.1,
    "gpu_tensor_activity": 0.25,
    "gpu_fp32_activity": 0.6,
    "gpu_dram_activity": 0.5,
}
OTHERS = {
    "gpu_utilization": 0.9,
    "gpu_memory_utilization": 0.4,
    "gpu_clock": 1500e6,
    "gpu_memory_clock": 2600e6,
    "gpu_top_clock": 2000e6,
    "gpu_temperature": 61,
    "gpu_power_limit": 700,
    "gpu_processes": 1,
    "gpu_throttled": 0,
    "gpu_ecc_corrected": 0,
    "gpu_ecc_uncorrected": 0,
}
# The reasons for a clock, from nvml.h.
IDLE, POWER_CAP, HARDWARE_THERMAL = 0x1, 0x4, 0x40
REFUSED = "nvmlDeviceGetTotalEnergyConsumption,nvmlDeviceGetTemperatureV"
RUNS = {
    "plain": (LONG, {"throttle_reasons": IDLE}),
    "second": (LONG, {"visible": "1", "nvml_unsupported": "nvmlDeviceGetHandleByPciBusId_v2"}),
    "by bus id": (LONG, {"visible": "1", "faults": "nvml-other-uuids"}),
    "older": (LONG, {"capability": 80, "nvml_unsupported": REFUSED}),
    "troubled": (
        LONG,
        {
            "throttle_reasons": POWER_CAP | HARDWARE_THERMAL,
            "faults": "ecc-corrected",
            "processes": 3,
            "gpm_lacks": 5,
        },
    ),
    "instance": (LONG, {"mig": 1}),
    "train": (("train", *MODEL, "--warmup=1", "--duration=2.5"), {"wait_us": 3000}),
}


def sleeping(**settings):
    """The host sleeps through nearly all of a step."""
    return environment(**{"visible": "0", "bus_kbps": 1, "wait_us": 10000} | settings)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Side by side, since they mostly wait."""
    gpu = OnDoubles(tmp_path_factory.mktemp("telemetry"))
    started = {
        name: gpu.start(*words, "--json", env=sleeping(**settings))
        for name, (words, settings) in RUNS.items()
    }
    outcomes = {name: gpu.finish(process) for name, process in started.items()}
    assert [outcome.stderr for outcome in outcomes.values() if outcome.code] == []
    return {name: outcome.records[0] for name, outcome in outcomes.items()}


def reason(record, metric):
    assert value(record, metric) is None
    return record["metrics"][metric]["reason"]


def warnings_of_gpu(record):
    """On a busy machine, the host's clock may also differ from the GPU's events."""
    return [text for text in record["warnings"] if "GPU" in text and "events" not in text]


@pytest.mark.parametrize("run", ["plain", "train"])
def test_every_gauge_is_recorded_in_its_unit(records, run):
    record = records[run]
    expected = ACTIVITIES | OTHERS
    assert {name: value(record, name) for name in expected} == pytest.approx(expected)
    # From the energy counter, for the meter reads 330 W.
    assert value(record, "gpu_power") == pytest.approx(300, rel=0.03)
    assert value(record, "gpu_memory_used") >= (
        value(record, "planned_memory") if run == "train" else 2048
    )
    series = record["series"]
    assert series["gpu_clock"] == [1500e6] * len(series["gpu_seconds"])
    assert warnings_of_gpu(record) == []


def test_energy_is_shared_among_the_samples(records):
    record = records["train"]
    power, steps = value(record, "gpu_power"), record["series"]["step_seconds"]
    on_host = sum(steps) + len(steps) * value(record, "host_overhead")
    assert value(record, "energy_per_sample") == pytest.approx(power / value(record, "throughput"))
    assert value(record, "gpu_energy") == pytest.approx(power * on_host)
    assert "energy_per_sample" not in records["plain"]["metrics"]


@pytest.mark.parametrize("run", ["second", "by bus id"])
def test_nvml_is_not_matched_by_number(records, run):
    assert records[run]["gpu"]["index"] == 0
    assert value(records[run], "gpu_utilization") == pytest.approx(0.89)


def test_what_an_older_gpu_lacks_is_null_with_a_reason(records):
    record = records["older"]
    assert {reason(record, name) for name in ACTIVITIES} == {"this GPU offers no GPM counters"}
    assert "nvmlDeviceGetTemperatureV answers Not Supported" in reason(record, "gpu_temperature")
    assert value(record, "gpu_power") == pytest.approx(330)
    assert value(record, "gpu_utilization") == pytest.approx(0.9)


def test_troubles_are_warned_of(records):
    record = records["troubled"]
    assert warnings_of_gpu(record) == [
        "The GPU was throttled by its power cap and heat during 100% of the timed steps, and its "
        "clock averaged 1500 of 2000 MHz.",
        "The GPU corrected 2 ECC errors in its memory during the run.",
        "3 processes were using the GPU, so the figures may be too low.",
    ]
    assert (value(record, "gpu_throttled"), value(record, "gpu_ecc_corrected")) == (1, 2)
    assert "metric 5 answers Not Supported" in reason(record, "gpu_tensor_activity")
    assert value(record, "gpu_sm_activity") == pytest.approx(0.1)


def test_a_mig_instance_is_not_given_the_cards_power(records):
    record = records["instance"]
    assert "only for the whole card" in reason(record, "gpu_power")
    assert "Not Supported" in reason(record, "gpu_utilization")
    assert {name: value(record, name) for name in ACTIVITIES} == pytest.approx(ACTIVITIES)
    assert value(record, "gpu_memory_used") >= 2048


def test_a_short_run_has_no_means(gpu):
    record = gpu.record(*SHORT, env=sleeping(wait_us=0))
    for name in ("gpu_utilization", "gpu_power", "gpu_energy"):
        assert "did not run long enough" in reason(record, name)
    assert value(record, "gpu_power_limit") == 700


def test_inference_goes_on_without_nvml(gpu):
    record = gpu.record("infer", *MODEL, "--steps=3", env=environment(faults="nvml-mismatch"))
    assert value(record, "throughput") > 0
    for name in (*ACTIVITIES, *OTHERS, "gpu_power", "energy_per_sample", "gpu_memory_used"):
        assert reason(record, name).startswith("NVML does not start: Driver/library version")


@needs_mpi
def test_the_network_probe_watches_each_ranks_gpu(gpu):
    words = ("probe", "network", "--max-size=1k", "--duration=0.01")
    record = gpu.record(*words, env=environment(faults="ecc-corrected", faulty_gpu=1))
    assert [rank["gpu_ecc_corrected"] for rank in record["ranks"]] == [0, 2]
    assert value(record, "gpu_power_limit") == 2 * 700
    failed = gpu.record(*words, env=environment(faults="ecc-uncorrected", faulty_gpu=1), code=1)
    assert "rank 1" in failed["message"] and "uncorrected ECC errors" in failed["message"]
