"""The unchanged program on the doubles of one GPU and its libraries."""

import shutil

import pytest

from corpora import write_translations
from files import idx_files, write_folder
from gpu_doubles import LIBRARIES, environment
from running import SANITIZED, value
from test_ranks import distance, floats

QUICK = ("--batch=3", "--tune=0", "--threads=1")
CONVNET = ("train", "convnet", "--image-size=8", "--steps=3", "--device=cuda", *QUICK)
MODELS = {
    "resnet20": ("--image-size=8", "--lr=0.001"),
    "squeezenet1_1": ("--image-size=17", "--classes=5"),
    "gpt2": ("--size=tiny", "--seq=9"),
    "distilbert": ("--size=tiny", "--seq=16"),
    "deepspeech2": ("--size=tiny", "--seq=24", "--lr=1e-5"),
}
# Eight roundings of each type, as in the program's own checks.
TOLERANCES = {"fp32": 1e-5, "tf32": 2**-8, "bf16": 2**-5, "fp16": 2**-8}


def warnings_of(record):
    return " ".join(record.get("warnings", ()))


def rejections_of(record):
    return [entry for kernel in record["kernels"] for entry in kernel.get("rejected", ())]


@pytest.mark.parametrize("model", MODELS)
def test_losses_are_the_cpus_with_dropout_and_the_models_recipe(gpu, model):
    words = ("train", model, *MODELS[model], *QUICK, "--steps=2")
    cpu = gpu.record(*words, "--device=cpu")
    for record in gpu.records(*words, "--device=cuda", "--precision=fp32,bf16"):
        tolerance = TOLERANCES[record["config"]["precision"]]
        assert record["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=tolerance)
        plain = {kernel["op"] for kernel in record["kernels"] if kernel["kernel"] == "plain"}
        assert plain <= {"schedule", "clip", "divide_lengths", "ctc_loss"}, "a number a sample"
        assert value(record, "kernels_wrong") == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_each_batch_arrives_whatever_order_the_streams_run_in(gpu, tmp_path, workers):
    write_folder(tmp_path / "d", idx_files(test=5))
    words = (*CONVNET, "--steps=6", "--data=d", f"--workers={workers}", "--save=w")
    words += ("--optimizer=sgd", "--lr=0.01")
    gpu.record(*words, "--device=cpu", "--lr=0")
    start = floats(tmp_path / "w")
    cpu, weights = gpu.record(*words, "--device=cpu"), floats(tmp_path / "w")
    for flags, lazy in (((), 0), ((), 1), (("--eager",), workers // 2)):
        record = gpu.record(*words, *flags, env=environment(lazy_streams=lazy))
        assert record["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=1e-5)
        assert distance(floats(tmp_path / "w"), weights) < 1e-4 * distance(weights, start)
        assert value(record, "accuracy") == value(cpu, "accuracy")
        assert record["config"].get("eager", False) == bool(flags)
        assert 0 < value(record, "upload_time") < max(record["series"]["step_seconds"])


def test_batches_of_several_lengths_share_the_second_buffer(gpu, tmp_path):
    write_translations(tmp_path / "pairs")
    words = ("train", "transformer", "--size=tiny", "--data=pairs", *QUICK, "--steps=4")
    cpu, cuda = gpu.records(*words, "--device=cpu,cuda")
    assert len(cuda["length_buckets"]) > 1
    assert cuda["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=1e-5)
    for metric in ("perplexity", "bleu", "padding_share"):
        assert value(cuda, metric) == pytest.approx(value(cpu, metric), rel=1e-4)


def test_padded_logits_add_no_class_and_no_flop(gpu, tmp_path):
    write_translations(tmp_path / "pairs")
    words = ("train", "seq2seq", "--size=tiny", "--data=pairs", *QUICK, "--steps=2")
    cpu, cuda = gpu.records(*words, "--label-smoothing=0.5", "--device=cpu,cuda")

    def columns(record):
        shapes = (k["shapes"] for k in record["kernels"] if k["op"] == "cross_entropy")
        return int(next(shapes).split(",")[0].split("x")[-1])

    assert columns(cpu) < columns(cuda) and columns(cuda) % 64 == 0
    assert cuda["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=1e-5)
    assert value(cuda, "training_flops") == value(cpu, "training_flops")


def test_a_step_is_replayed_unless_it_is_eager(gpu):
    env = environment(faults="lost-gpu-in-graph=2")
    assert gpu.record(*CONVNET, "--eager", env=env)["status"] == "ok"
    assert len(gpu.record(*CONVNET, env=env, code=1)["series"]["loss"]) == 1


def test_inference_in_each_precision(gpu, tmp_path):
    write_folder(tmp_path / "d", idx_files(test=7))
    gpu.record(*CONVNET, "--device=cpu", "--data=d", "--save=w")

    def logits(*flags):
        words = ("infer", "convnet", "--weights=w", "--data=d", *QUICK, "--steps=3", "--outputs=o")
        record = gpu.record(*words, *flags)
        assert value(record, "batch_norms_folded") > 0
        return floats(tmp_path / "o")

    right = logits("--device=cpu")
    size = distance(right, [0] * len(right))
    errors = {
        precision: distance(logits("--device=cuda", f"--precision={precision}"), right) / size
        for precision in TOLERANCES
    }
    assert all(errors[precision] < TOLERANCES[precision] for precision in errors), errors
    assert errors["fp32"] < min(errors["tf32"], errors["fp16"]) / 10
    assert max(errors["tf32"], errors["fp16"]) < errors["bf16"]


def test_inference_times_the_copy_even_of_synthetic_data(gpu):
    record = gpu.record("infer", *CONVNET[1:], env=environment(bus_kbps=1))
    image_bytes = 3 * 8 * 8 * 4
    assert image_bytes / 1e3 <= value(record, "upload_time") < min(record["series"]["step_seconds"])


def test_a_run_that_waits_for_the_bus_is_not_blamed_on_kernels(gpu, tmp_path):
    write_folder(tmp_path / "d", idx_files(test=5))
    record = gpu.record(
        *CONVNET, "--data=d", "--profile", env=environment(bus_kbps=1, wait_us=15000)
    )
    assert "so the bus sets the pace" in warnings_of(record)
    assert any("waits for launches or copies" in line for line in gpu.record("report")["findings"])


def test_a_comparison_names_other_libraries_and_variables(gpu):
    gpu.record(*CONVNET, "--out=a", env=environment(cudnn_version=91900))
    env = environment(cudnn_version=91000) | {"CUDA_LAUNCH_BLOCKING": "1"}
    gpu.record(*CONVNET, "--out=b", env=env)
    differences = gpu.record("compare", "a", "b")["differences"]
    assert {"name": "cuDNN", "a": "9.19.0", "b": "9.10.0"} in differences
    assert {"name": "CUDA_LAUNCH_BLOCKING", "a": "none", "b": "1"} in differences


def test_a_record_names_its_gpu_and_holds_its_memory(gpu):
    record = gpu.record(*CONVNET, "--device=auto", "--profile")
    assert (record["config"]["device"], record["config"]["gpu"]) == ("cuda", "test double")
    planned = value(record, "planned_memory")
    assert planned <= value(record, "peak_memory") < value(record, "peak_host_memory")
    assert 0 < value(record, "host_overhead") < record["series"]["step_seconds"][0]
    assert "skipped_steps" not in record["metrics"]


def test_a_record_counts_the_steps_that_loss_scaling_skipped(gpu):
    words = (*CONVNET, "--precision=fp16")
    record = gpu.record(*words, "--batch=1", "--steps=6")
    skipped = value(record, "skipped_steps")
    assert 0 < skipped < 6 and value(record, "loss_scale") == 65536 / 2**skipped
    assert f"skipped {skipped} of 6 steps" in warnings_of(record)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("engine-is-wrong", "wrong"),
        ("wrong-algorithms=1", "wrong"),
        ("engine-refuses", "refused"),
        ("engine-fails", "refused"),
        ("engine-not-capturable", "refused"),
    ],
)
def test_a_bad_candidate_is_passed_over(gpu, fault, reason):
    sound = gpu.record(*CONVNET)
    record = gpu.record(*CONVNET, env=environment(faults=fault))
    assert record["series"]["loss"] == pytest.approx(sound["series"]["loss"], rel=1e-5)
    assert {entry["reason"] for entry in rejections_of(record)} == {reason}
    assert ("wrong in the same way twice" in warnings_of(record)) == (reason == "wrong")
    assert rejections_of(sound) == []


def test_loading_a_kernel_does_not_count_against_it(gpu):
    words = ("infer", *CONVNET[1:])
    record = gpu.record(*words, env=environment(faults="engine-loads-slowly"))
    assert value(record, "startup") > 0.9
    assert max(kernel["seconds"] for kernel in record["kernels"]) < 0.3


@pytest.mark.parametrize(("fault", "op"), [("no-engine", "conv"), ("no-algorithm", "matmul")])
def test_with_no_candidate_left_the_plain_kernel_runs(gpu, fault, op):
    cpu = gpu.record(*CONVNET, "--device=cpu")
    record = gpu.record(*CONVNET, env=environment(faults=fault))
    assert record["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=1e-5)
    assert {k["kernel"] for k in record["kernels"] if k["op"].startswith(op)} == {"plain"}
    if op == "conv":
        assert "Plain kernels take" in warnings_of(record)


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"faults": "engine-varies"}, "varies from run to run"),
        ({"faults": "lost-gpu=40"}, "GPU 0 (test double)"),
        ({"faults": "lost-gpu-in-graph=3"}, "GPU 0 (test double)"),
        ({"faults": "flipped-bit=1"}, "faulty hardware"),
    ],
)
def test_a_fault_gives_a_failed_record_with_no_throughput(gpu, settings, saying):
    record = gpu.record(*CONVNET, env=environment(**settings), code=1)
    assert record["status"] == "failed" and saying in record["message"]
    assert value(record, "throughput") is None


def test_memory_that_cannot_be_pinned_is_a_warning(gpu, tmp_path):
    write_folder(tmp_path / "d", idx_files(test=5))
    pinned, pageable = (
        gpu.record(*CONVNET, "--data=d", env=environment(faults=fault))
        for fault in ("", "no-pinning")
    )
    assert "cannot pin" in warnings_of(pageable) and "cannot pin" not in warnings_of(pinned)
    assert pageable["series"]["loss"] == pinned["series"]["loss"]


@pytest.mark.parametrize(
    ("settings", "flag", "saying"),
    [
        ({"visible": ""}, "--device=cuda", "no NVIDIA GPU"),
        ({"faults": "out-of-memory=9"}, "--device=cuda", "is out of memory"),
        ({"memory_mib": 110}, "--batch=100000", "The largest batch that fits is"),
        ({}, "--device=cuda:2", "numbered 0 to 1"),
        ({"faults": "driver-mismatch"}, "--device=cuda", "driver"),
        ({"faults": "cudnn-too-new"}, "--device=cuda", "cuDNN"),
        ({"faults": "cudnn-too-new"}, "--device=auto", "present but cannot be used"),
        ({"driver_version": 11080}, "--device=cuda", "CUDA 11.8"),
        ({"capability": 70}, "--device=cuda", "cuDNN 9.10.2 is the last"),
        ({"capability": 70, "cudnn_version": 91002}, "--device=cuda", "CUDA 12"),
        ({"capability": 75}, "--precision=bf16", "Ampere"),
        ({"capability": 75}, "--precision=tf32", "Ampere"),
    ],
)
def test_what_the_machine_lacks_is_unsupported(gpu, settings, flag, saying):
    record = gpu.record(*CONVNET, flag, env=environment(**settings), code=3)
    assert record["status"] == "unsupported" and saying in record["message"]


def test_tf32_that_the_environment_turns_off_is_not_called_tf32(gpu):
    env = environment() | {"NVIDIA_TF32_OVERRIDE": "0"}
    record = gpu.record(*CONVNET, "--precision=tf32", env=env, code=3)
    assert "NVIDIA_TF32_OVERRIDE" in record["message"]


def test_libraries_come_from_the_wheels_that_have_cudnn(gpu, tmp_path):
    """An old toolkit on the loader's path must not give its cuBLASLt to a new cuDNN."""
    wheels = tmp_path / "venv" / "lib" / "python3.12" / "site-packages" / "nvidia"
    shutil.copytree(LIBRARIES, tmp_path / "toolkit")
    for wheel, name in (("cublas", "libcublasLt.so.13"), ("cudnn", "libcudnn.so.9")):
        (wheels / wheel / "lib").mkdir(parents=True)
        shutil.copy(LIBRARIES / name, wheels / wheel / "lib")
    folders = f"{wheels / 'cudnn' / 'lib'}:{tmp_path / 'toolkit'}"
    env = {"TRAINMARK_CUDA_PATH": "", "LD_LIBRARY_PATH": folders}
    libraries = gpu.record(*CONVNET, env=env)["gpu"]["libraries"]
    paths = {library["name"]: library["path"] for library in libraries}
    assert paths["cuBLASLt"] == str(wheels / "cublas" / "lib" / "libcublasLt.so.13")
    assert paths["NVRTC"] == str(tmp_path / "toolkit" / "libnvrtc.so.13")


@pytest.mark.parametrize("name", ["libcudnn.so.9", "libcublasLt.so.13", "libnvrtc.so.13"])
def test_a_library_that_does_not_open_is_named(gpu, tmp_path, name):
    env = environment() | {"TRAINMARK_CUDA_PATH": str(tmp_path / "lib")}
    shutil.copytree(LIBRARIES, tmp_path / "lib")
    (tmp_path / "lib" / name).write_text("cut short")
    assert name in gpu.record(*CONVNET, env=env, code=3)["message"]


@pytest.mark.skipif(SANITIZED, reason="compiling takes too long under the sanitizers")
def test_kernels_are_compiled_once_and_a_damaged_cache_is_replaced(gpu, tmp_path):
    env = environment() | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    words = ("infer", "convnet", "--image-size=8", "--steps=1", "--device=cuda", *QUICK)

    def cached():
        gpu.record(*words, env=env)
        return {path: path.stat() for path in (tmp_path / "cache").rglob("*") if path.is_file()}

    first = cached()
    damaged = min(first)
    damaged.write_bytes(damaged.read_bytes()[:100])
    second = cached()
    assert first.keys() == second.keys() and second[damaged].st_size > 100
    assert [p for p in first if first[p].st_mtime_ns != second[p].st_mtime_ns] == [damaged]
