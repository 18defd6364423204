"""NVIDIA's real libraries, as far as they work with no GPU. Only the driver is a double."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import gpu_doubles
from running import ENVIRONMENT, PROGRAM, ROOT

PROGRAMS = PROGRAM.resolve().parent / "tests" / "cuda"
LIBRARY_IS_MISSING = 3


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """Runs a program of tests/cuda, which finds the real libraries as trainmark does."""
    if not (PROGRAMS / "plan_graphs").exists():
        pytest.skip("the programs of tests/cuda were not built")
    folder = tmp_path_factory.mktemp("driver")
    (folder / "libcuda.so.1").symlink_to(gpu_doubles.LIBRARIES / "libcuda.so.1")

    def run(program, *words, lines=(), libraries=None, **gpu):
        env = ENVIRONMENT | gpu_doubles.environment(count=1, **gpu)
        env["TRAINMARK_CUDA_PATH"] = libraries or os.environ.get("TRAINMARK_CUDA_PATH", "")
        env["LD_LIBRARY_PATH"] = f"{folder}:{env.get('LD_LIBRARY_PATH', '')}".rstrip(":")
        env["XDG_CACHE_HOME"] = str(folder)
        done = subprocess.run(
            [PROGRAMS / program, *words],
            input="".join(f"{line}\n" for line in lines),
            env=env,
            capture_output=True,
            text=True,
        )
        if done.returncode == LIBRARY_IS_MISSING:
            pytest.skip(done.stderr.strip())
        assert done.returncode == 0, done.stderr
        assert "test double:" not in done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def is_real(library):
    return Path(library["path"]).parent != gpu_doubles.LIBRARIES


def compile_kernels(machine, capability, *names):
    """Gives the modules, each of which the driver's double took for a cubin for that GPU."""
    options = {}
    if capability < 75:
        if "NVRTC12_FOLDER" not in os.environ:
            pytest.skip("NVRTC12_FOLDER is not set: scripts/test-integration installs NVRTC 12")
        options = {"libraries": os.environ["NVRTC12_FOLDER"], "driver_version": 12090}
    compiler, *modules = machine("compile_kernels", *names, capability=capability, **options)
    assert is_real(compiler)
    assert [module for module in modules if module["error"]] == []
    print(f"NVRTC {compiler['version']}, sm_{capability}: {len(modules)} modules", end=", ")
    print(f"{sum(module['kernels'] for module in modules)} kernels")
    return modules


def count_declarations(folder, macro):
    text = "".join(header.read_text() for header in (ROOT / "src" / folder).glob("*.h"))
    return len(re.findall(rf"^{macro}\(", text, re.MULTILINE))


@pytest.mark.full
@pytest.mark.parametrize("capability", [60, 70, 75, 80, 86, 89, 90, 100])
def test_nvrtc_compiles_every_kernel(machine, capability):
    modules = compile_kernels(machine, capability)
    flavours = 3 * 2  # types and widths
    own = count_declarations("backend/cuda/kernels", "(NODE_)?KERNEL") - 1  # without run_plain
    plain = count_declarations("ops/plain", "PLAIN_KERNEL")
    assert own > 50 and plain > 50
    assert sum(module["kernels"] for module in modules) == flavours * own + plain


@pytest.mark.parametrize("capability", [60, 100])
def test_nvrtc_compiles_some_kernels(machine, capability):
    modules = compile_kernels(machine, capability, "sums.h", "conv_plain")
    assert [module["name"] for module in modules] == ["sums.h"] * 6 + ["conv_plain"]


CARDS = {
    "H100": {"capability": 90, "multiprocessors": 132},
    "A100": {"capability": 80, "multiprocessors": 108},
}
CONVOLUTIONS = {"conv", "conv_grad_input", "conv_grad_weight"}


def taker(call):
    return next((attempt for attempt in call["attempts"] if attempt["takes"]), None)


def needs_engine(call, precision):
    """Products serve attention in floats, the single query of a translator's step, and Seq2Seq's
    one head of 512, since fused attention ends at 128."""
    if "attention" in call:
        can_fuse = call["attention"]["queries"] > 1 and "seq2seq" not in call["job"]
        return precision in ("bf16", "fp16") and can_fuse
    return call["op"].startswith("conv")


def plan(machine, card, precision, jobs, candidates="first"):
    """Gives the calls that need an engine of cuDNN, and fails unless each has one."""
    libraries, *calls = machine("plan_graphs", candidates, precision, lines=jobs, **CARDS[card])
    assert all(is_real(each) for each in libraries if each["name"] in ("cuDNN", "cuBLASLt"))
    assert [call for call in calls if not taker(call)] == []
    graphs = [call for call in calls if needs_engine(call, precision)]
    assert [call for call in graphs if taker(call)["packs"] != 1] == []
    products = [call for call in calls if not needs_engine(call, precision)]
    assert [call for call in products if taker(call)["products"] == 0] == []

    takers = Counter((call["op"], taker(call)["name"].split(",")[0]) for call in calls)
    print(f"{card}, {precision}: {len(graphs)} graphs, {len(products)} products")
    print(*(f"{count:5} {op}: {name}" for (op, name), count in sorted(takers.items())), sep="\n")
    return graphs


def kinds_of_attention(graphs):
    kinds = ("causal", "padding", "dropout", "cross")
    return {
        (call["op"], *(kind for kind in kinds if call["attention"][kind]))
        for call in graphs
        if "attention" in call
    }


# The models' own batches suit a CPU.
GPU_SIZED = [
    "train resnet50 --batch 256",
    "infer resnet50 --batch 1",
    "train vit_b_16 --batch 256",
    "train gpt2 --batch 32 --seq 1024",
    "train gpt2 --batch 32 --seq 1024 --dropout 0",
    "train bert-large --batch 32 --seq 512",
    "infer bert-base --batch 1",
    "train transformer --batch 128 --seq 100",
    "train deepspeech2 --batch 32 --seq 1500",
]


@pytest.mark.full
@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
@pytest.mark.parametrize("card", CARDS)
def test_cudnn_plans_every_model(machine, trainmark, card, precision):
    models = [model["name"] for model in trainmark.record("list")["models"]]
    jobs = [f"{command} {model}" for model in models for command in ("train", "infer")]
    graphs = plan(machine, card, precision, jobs + GPU_SIZED)
    assert {call["op"] for call in graphs} >= CONVOLUTIONS
    assert len(graphs) > 500


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
@pytest.mark.parametrize("card", CARDS)
def test_cudnn_plans_convolutions(machine, card, precision):
    graphs = plan(machine, card, precision, ["train convnet", "infer convnet"])
    assert {call["op"] for call in graphs} == CONVOLUTIONS


def test_cudnn_plans_attention_with_every_mask(machine):
    graphs = plan(machine, "H100", "bf16", ["train gpt2"])
    assert kinds_of_attention(graphs) == {
        (op, "causal", "padding", "dropout") for op in ("attention", "attention_grad")
    }
    # Each takes a second or more to compile, so the twelve layers must share them.
    assert (len(graphs), sum(taker(call)["plans"] for call in graphs)) == (24, 2)


def test_cudnn_plans_attention_across_sequences(machine):
    graphs = plan(machine, "A100", "fp16", ["train transformer --size tiny --dropout 0"])
    assert kinds_of_attention(graphs) >= {
        (op, "padding", "cross") for op in ("attention", "attention_grad")
    }
