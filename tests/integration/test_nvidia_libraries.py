"""NVIDIA's real libraries, as far as they work with no GPU. Only the driver is a double."""

import json
import os
import re
import subprocess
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
