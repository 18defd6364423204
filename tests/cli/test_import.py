"""`import`, on real logs. Expected figures are those that the tools themselves print."""

import gzip
import json
import os
import re
import resource
import shutil
import subprocess

import pytest

from logs import LOGS, nvbandwidth_json
from running import SANITIZED, value

NCCL, HOROVOD = "nccl-tests-new-allreduce.log", "horovod-synthetic-pytorch-8gpu.log"
TF, MLPERF = "tf_cnn_benchmarks-resnet50-1gpu.log", "mlperf-training-v1.0-resnet.log"
MIGPERF = "migperf-cv-infer.csv"
EXPECTED = {
    NCCL: ("busbw", 101.70e9, {"ranks": 8, "nodes": 2, "gpu": "NVIDIA GH200 120GB"}),
    "nccl-tests-old-allreduce.log": ("busbw", 235.26e9, {"ranks": 8, "collective": "all_reduce"}),
    HOROVOD: ("throughput", 14281.2, {"model": "resnet50", "batch": 96, "ranks": 8}),
    TF: ("throughput", 432.16, {"batch": 192, "ranks": 1, "gpu": "Tesla V100-SXM3-32GB"}),
    MLPERF: ("time_to_target", 1724.542, {"model": "resnet50", "global_batch": 3264}),
    MIGPERF: ("throughput", 185.7, {"batch": 1, "slice": "7g.80gb"}),
}
DRESSES = [
    lambda line: line + "\r",
    lambda line: f"\x1b[1;32m{line}\x1b[0m",
    lambda line: "[1,0]<stdout>:" + line,
    lambda line: " 0: " + line,
    lambda line: "2024-05-01T10:00:00.5Z gpu-7: " + line,
]


@pytest.fixture
def logs(shared_data):
    return shared_data / "tool-logs"


def imported(trainmark, name, text, *words, code=0):
    (trainmark.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return trainmark.records("import", name, *words, code=code)


def essence(records):
    return [(r["config"], r["metrics"], r["series"], r["status"]) for r in records]


def assert_any_dress_reads_alike(trainmark, name, text):
    clean = imported(trainmark, name, text)
    for dress in DRESSES:
        dressed = "".join(dress(line) + "\n" for line in text.splitlines())
        assert essence(imported(trainmark, name, dressed)) == essence(clean)
    assert essence(imported(trainmark, name, "\ufeff" + text)) == essence(clean)
    assert essence(imported(trainmark, name, gzip.compress(text.encode()))) == essence(clean)
    return clean


@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_gives_its_tool_s_figure_however_it_was_saved(trainmark, logs, name):
    metric, figure, settings = EXPECTED[name]
    record = assert_any_dress_reads_alike(trainmark, name, (logs / name).read_text())[0]
    assert value(record, metric) == pytest.approx(figure, rel=1e-4)
    assert record["config"].items() >= settings.items()
    assert record["origin"] == "imported"


@pytest.mark.parametrize(
    ("name", "cut_within", "metric", "figure"),
    [
        (NCCL, "101.70", "busbw", 88.09e9),
        (HOROVOD, "1784.7", "throughput", 8 * (1785.8 + 1787.9 + 1787.6) / 3),
        (TF, "432.16", "throughput", 432.3),
        (MLPERF, "26698.847987", "accuracy", None),
        (MIGPERF, "273.96", "throughput", 185.7),
    ],
)
def test_a_log_cut_within_a_number_gives_what_came_before(
    trainmark, logs, name, cut_within, metric, figure
):
    text = (logs / name).read_text()
    (record,) = imported(trainmark, name, text[: text.index(cut_within) + 2])
    assert any("cut short" in warning for warning in record["warnings"])
    assert "time_to_target" not in record["metrics"]
    if figure:
        assert value(record, metric) == pytest.approx(figure)
    else:
        assert value(record, "throughput") == pytest.approx(26700, rel=0.01)


@pytest.mark.parametrize(
    ("name", "sound", "wrong", "saying"),
    [
        (NCCL, "88.09       0", "88.09      12", "wrong results"),
        ("nccl-tests-old-allreduce.log", "values : 0 OK", "values : 3 FAILED", "wrong results"),
        (TF, "7.852", "nan", "not finite"),
        (MLPERF, '"success"', '"aborted"', "short of its target"),
        (MIGPERF, "1,5.38,0.1,185.7", "1,0,0,0", "all zeros"),
    ],
)
def test_wrong_results_import_as_failed(trainmark, logs, name, sound, wrong, saying):
    record = imported(trainmark, name, (logs / name).read_text().replace(sound, wrong), code=1)[0]
    assert saying in record["message"]
    assert all(m["value"] is None for m in record["metrics"].values() if m["unit"].endswith("/s"))


def test_another_collective_is_no_all_reduce(trainmark, logs):
    text = (logs / NCCL).read_text()
    first, second = imported(
        trainmark, "n", text + text.replace("all_reduce_perf", "all_gather_perf")
    )
    assert "busbw" not in second["metrics"]
    assert value(second, "all_gather_busbw") == value(first, "busbw")


def test_a_spreadsheet_s_migperf_and_its_wrong_column(trainmark):
    text = "Results\n\nModel_Name;Batch_Size;Latency;Throughput;MIG_Profile\n"
    text += "bert-base-cased;32;20,0;150;1g.10gb"
    (trainmark.folder / "x.csv").write_text(text)
    trainmark.refuses("import", "x.csv", saying="--task")
    (record,) = trainmark.records("import", "x.csv", "--task=train")
    assert (record["config"]["model"], value(record, "throughput")) == ("bert-base", 1600)
    assert any("contradicts" in warning for warning in record["warnings"])


@pytest.mark.skipif(not shutil.which("fio"), reason="fio is not installed")
def test_fio_s_jobs_add_up(trainmark, tmp_path):
    words = "fio --size=1M --numjobs=2 --output-format=json"
    words += " --name=a --rw=randread --name=b --stonewall --rw=write"
    text = subprocess.check_output(words.split(), cwd=tmp_path, text=True)
    jobs = json.loads(text)["jobs"]
    reading, writing = assert_any_dress_reads_alike(trainmark, "f.json", "note: x\n" + text)
    assert value(reading, "random_bandwidth") == pytest.approx(
        sum(job["read"]["bw_bytes"] for job in jobs)
    )
    assert value(writing, "write_bandwidth") == pytest.approx(
        sum(job["write"]["bw_bytes"] for job in jobs)
    )
    assert "measured memory" in reading["warnings"][0]
    whole, halved = imported(trainmark, "f.json", text[: text.rindex('"jobname"')], code=1)
    assert (whole["metrics"], halved["status"]) == (reading["metrics"], "failed")


def test_a_real_trace_s_kernels(trainmark, logs):
    path = logs / "kineto-alexnet-a100.json"
    events = json.loads(path.read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    busy = {moment for k in kernels for moment in range(k["ts"], k["ts"] + k["dur"])}
    record = trainmark.record("import", path)
    assert value(record, "kernel_time") == pytest.approx(1e-6 * len(busy), rel=0.01)
    assert (record["verdict"], record["config"]["gpu"]) == ("inconclusive", "NVIDIA A100-PG509-200")
    timeline = trainmark.record("import", logs / "horovod-timeline-cpu.json")
    assert {row["name"]: row["calls"] for row in timeline["longest"]}["ALLREDUCE"] == 660


def step_events(start, name, category):
    """A step of 100 us: a kernel of 40, half under the other event's 70."""
    spans = [
        ("ProfilerStep#1", "user_annotation", 0, 100),
        ("gemm", "kernel", 0, 40),
        (name, category, 20, 70),
    ]
    return ",".join(
        json.dumps(
            {
                "ph": "X",
                "cat": cat,
                "name": what,
                "pid": 0,
                "ts": start + at,
                "dur": length,
                "args": {"name": "x" * 200},
            }
        )
        for what, cat, at, length in spans
    )


@pytest.mark.parametrize(
    ("name", "category", "verdict", "share"),
    [
        ("gemm", "kernel", "compute", 0.9),
        ("ncclDevKernel_AllReduce", "kernel", "network", 0.5),
        ("Memcpy HtoD", "gpu_memcpy", "bus", 0.5),
        ("enumerate(DataLoader)#__next__", "user_annotation", "input", 0.6),
        ("aten::add", "cpu_op", "host", 0.6),
    ],
)
def test_a_trace_with_steps_gets_a_verdict(trainmark, name, category, verdict, share):
    text = (
        '{"traceEvents": ['
        + ",".join(step_events(100 * i, name, category) for i in range(5))
        + "]}"
    )
    (record,) = imported(trainmark, "t.json", text, "--model=m", "--batch=2")
    assert (record["verdict"], value(record, f"{verdict}_share")) == (verdict, pytest.approx(share))
    assert value(record, "throughput") == pytest.approx(20000)
    (cut,) = imported(trainmark, "t.json", text[:-900])
    assert (cut["verdict"], "cut short" in cut["warnings"][0]) == ("inconclusive", True)


@pytest.mark.skipif(SANITIZED, reason="the sanitizers hold on to memory")
def test_a_trace_of_a_gigabyte_takes_little_memory(trainmark, tmp_path):
    event = '{"ph":"X","cat":"kernel","name":"%s","pid":0,"ts":%%d,"dur":1},' % ("k" * 350)
    count = 2_600_000
    with gzip.open(tmp_path / "t.json.gz", "wt", compresslevel=1) as file:
        file.write('{"traceEvents":[')
        for first in range(0, count, 10000):
            file.write("".join(event % (2 * i) for i in range(first, first + 10000)))
        file.write("{}]}")
    assert count * len(event) > 1e9
    trainmark.record(
        "import",
        "t.json.gz",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (200 * 10**6,) * 2),
    )
    assert value(trainmark.saved()[0], "kernel_time") == pytest.approx(1e-6 * count)


def test_bad_files_write_nothing(trainmark, tmp_path):
    (tmp_path / "good").write_text("Number of GPUs: 2\nIter #0: 5.0 img/sec per GPU\n")
    for content, saying in (
        (b"", "nccl-tests, Horovod's"),
        (os.urandom(5000), "format is not known"),
        (b'{"traceEvents": ' + b"[" * 5000, "256 levels"),
        (b'{"fio version": "3", "jobs": [{"jobn', "within its first job"),
    ):
        (tmp_path / "bad").write_bytes(content)
        trainmark.refuses("import", "good", "bad", saying=["bad: ", saying])
    trainmark.refuses("import", "none", saying="none")
    trainmark.refuses("import", saying="needs a file")


def test_imports_serve_the_other_commands(trainmark, logs, tmp_path):
    for _ in range(2):
        trainmark(
            "import", *logs.glob("*.log"), *logs.glob("*.json"), logs / MIGPERF, "--label=<i>"
        )
    assert value(trainmark.record("report"), "records") == 79
    assert "<i>" not in (tmp_path / "trainmark-results" / "report.html").read_text()
    plan = trainmark.record("mig", "plan", "resnet50", "--batch=1", "--gpu=a100-80gb")
    assert plan["layout"]["tenants"][0]["capacity"] == pytest.approx(7 * 127.18)
    predicted = trainmark.record("predict", "resnet50", "--batch=96", "--nodes=2")
    assert value(predicted, "busbw") == pytest.approx(101.7e9)
    assert 14281 < value(predicted, "throughput") < 2 * 14281

    text = (logs / HOROVOD).read_text()
    for host in ("a", "b", "c"):
        imported(trainmark, f"{host}.log", text, "--out=fleet")
    imported(trainmark, "d.log", re.sub(r"17(8\d\.)", r"15\1", text), "--out=slow")
    assert trainmark.record("compare", "fleet", "slow")["verdict"] in ("slower", "inconclusive")
    shutil.copytree(tmp_path / "slow", tmp_path / "fleet", dirs_exist_ok=True)
    assert trainmark.record("check", "fleet", code=1)["bad_hosts"] == ["d"]


def test_a_log_compares_with_a_run_only_when_asked(trainmark):
    text = "Model: convnet\nBatch size: 2\nNumber of CPUs: 1\nIter #0: 0.5 img/sec per CPU\n"
    imported(trainmark, "h.log", text, "--out=a")
    trainmark.record(
        "train", "convnet", "--batch=2", "--image-size=8", "--steps=5", "--tune=0", "--out=b"
    )
    trainmark.refuses("compare", "a", "b", saying="--vary origin")
    assert (
        trainmark.record("compare", "a", "b", "--vary=origin")["comparisons"][0]["ratio"]["value"]
        > 1
    )


def test_a_failure_shows_though_the_log_is_cut_short(trainmark, logs):
    start = (logs / HOROVOD).read_text().split("Iter #3")[0]
    (record,) = imported(trainmark, "h.log", start + "RuntimeError: CUDA error: ECC\n", code=1)
    assert "RuntimeError: CUDA error: ECC" in record["message"]
    old = (logs / "nccl-tests-old-allreduce.log").read_text().split("# Out of bounds")[0]
    imported(trainmark, "n.log", old.replace("N/A", "2e-07"))
    imported(trainmark, "n.log", old.replace("N/A", "2e+03"), code=1)


def test_a_second_tool_s_lines_are_warned_of(trainmark, logs):
    (record,) = imported(
        trainmark, "b.log", (logs / NCCL).read_text() + (logs / HOROVOD).read_text()
    )
    assert "lines of Horovod" in record["warnings"][-1]


def test_a_trace_may_start_with_a_byte_order_mark(trainmark, logs):
    text = (logs / "kineto-alexnet-a100.json").read_text()
    clean = essence(imported(trainmark, "t.json", text))
    assert essence(imported(trainmark, "t.json", "\ufeff" + text)) == clean


def test_logs_of_one_name_are_of_their_folders_hosts(trainmark, tmp_path, logs):
    for host in ("n1", "n2"):
        (tmp_path / host).mkdir()
        shutil.copy(logs / "nccl-tests-old-allreduce.log", tmp_path / host / "nccl.log")
    records = trainmark.records("import", "n1/nccl.log", "n2/nccl.log")
    assert [record["system"]["host"] for record in records] == ["n1", "n2"]


def test_the_hosts_of_a_log_count_as_present(trainmark, logs):
    hosts = imported(trainmark, NCCL, (logs / NCCL).read_text())[0]["config"]["hosts"]
    assert trainmark.record("check", f"--expect={hosts},absent", code=1)["bad_hosts"] == ["absent"]


def test_only_small_messages_do_not_give_a_link_s_rate(trainmark, logs):
    imported(trainmark, NCCL, re.split(r"\n +8192 ", (logs / NCCL).read_text())[0] + "\n")
    trainmark.refuses("predict", "resnet50", "--throughput=400", "--nodes=8", saying="is not known")


@pytest.mark.parametrize("prefix", ["", "[1,0]<stdout>:", " 0: ", "10:00:00 gpu-7: "])
@pytest.mark.parametrize("name", ["Vision Transformer", '"Vision Transformer"'])
def test_a_model_s_name_in_migperf_keeps_its_spaces(trainmark, prefix, name):
    lines = LOGS["migperf"].replace("resnet50", name).splitlines(keepends=True)
    records = imported(trainmark, "infer.csv", "".join(prefix + line for line in lines))
    assert [record["config"]["model"] for record in records] == ["vision transformer"] * 2


def test_a_prefix_without_a_colon_is_no_part_of_a_model_s_name(trainmark):
    text = "".join(f"[gpu7] {line}\n" for line in LOGS["migperf"].splitlines())
    assert imported(trainmark, "infer.csv", text)[0]["config"]["model"] == "resnet50"


@pytest.mark.parametrize("name", ["nvbandwidth", "nvbandwidth-json"])
def test_nvbandwidth_gives_a_record_for_each_gpu(trainmark, name):
    first, _, last = imported(trainmark, "n.log", LOGS[name])
    assert {key: metric["value"] / 1e9 for key, metric in first["metrics"].items()} == {
        "bandwidth": 26,
        "to_host_bandwidth": 24,
        "both_ways_bandwidth": 38,
        "peer_bandwidth_least": 270,
        "peer_bandwidth_most": 276,
        "all_gpus_bandwidth": 52.5,
    }
    assert (value(last, "bandwidth"), value(last, "peer_bandwidth_least")) == (13.25e9, 272e9)
    assert (last["config"]["gpu"], last["config"]["gpu_number"]) == ("Some GPU", 2)
    assert (last["system"]["host"], last["system"]["nvidia_driver"]) == ("node7", "550.54")
    (problem,) = trainmark.record("check", code=1)["problems"]
    assert (problem["host"], problem["gpu"], problem["value"]) == ("node7", 2, 13.25e9)
    dressed = "".join(f"[1,0]<stdout>:{line}\r\n" for line in LOGS[name].splitlines())
    for record in imported(trainmark, "n.log", 2 * dressed)[2::3]:
        assert (record["metrics"], record["system"]) == (last["metrics"], last["system"])


def test_nvbandwidth_s_failures_and_old_or_cut_logs(trainmark):
    text = LOGS["nvbandwidth"]
    cut = text[: text.index("24.50") + 2]
    old = re.sub(r"node7\n| \(0.*", "", cut)
    record = imported(trainmark, "n3.log", old)[2]
    assert (list(record["metrics"]), record["system"]["host"]) == (["bandwidth"], "n3")
    assert (record["config"]["gpu"], "cut short" in record["warnings"][0]) == ("Some GPU", True)
    for log, saying in (
        (cut + "\n Invalid value when checking the pattern at 0x1\n", "differed"),
        (cut + "\n[CUDA_ERROR_ECC_UNCORRECTABLE] bad in expression cuInit(0)\n", "ECC"),
        (nvbandwidth_json(error="ASSERT in expression a == b\n"), "ASSERT"),
        (text[: text.index("26.50")], "before its first result"),
    ):
        (record,) = imported(trainmark, "n.log", log, code=1)
        assert saying in record["message"]
    for log, saying in (
        (LOGS["nvbandwidth-json"][:900], "cut short"),
        (text.replace("_ce", "_sm"), "none of the tests"),
    ):
        (trainmark.folder / "bad").write_text(log)
        trainmark.refuses("import", "bad", saying=saying)


def test_among_very_many_files_a_record_names_only_its_own(trainmark, tmp_path):
    names = [f"n{number}.json" for number in range(101)]
    for name in names:
        (tmp_path / name).write_text(LOGS["fio"])
    lines = trainmark("import", *names, "--label", "x", "--json").stdout.splitlines()
    assert [json.loads(line)["run"]["command_line"][1:] for line in lines] == [
        ["import", name, "--label", "x", "--json"] for name in names
    ]


def test_a_log_that_names_no_target_reads_well_in_a_report(trainmark):
    imported(trainmark, "m.log", LOGS["mllog"])
    findings = trainmark.record("report")["findings"]
    assert "resnet50 reached its target in 10.0 s, and ended at 80.0%." in findings
