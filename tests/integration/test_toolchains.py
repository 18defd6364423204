"""The sources under compilers and libraries other than the default build's."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from running import ROOT, Trainmark


def load_nvrtc():
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent.parent
    for path in [*toolkit.glob("lib*/libnvrtc.so.*"), *toolkit.glob("targets/*/lib/libnvrtc.so.*")]:
        return ctypes.CDLL(str(path))
    pytest.skip("no CUDA toolkit with NVRTC was found")


def test_nvrtc_compiles_every_plain_kernel():
    nvrtc = load_nvrtc()
    headers = sorted((ROOT / "src" / "ops" / "plain").glob("*.h"))
    text = "".join(header.read_text() for header in headers)
    names = [part.split(")")[0] for part in text.split("\nPLAIN_KERNEL(")[1:]]
    assert len(names) > 20
    source = "".join(f'#include "ops/plain/{header.name}"\n' for header in headers)
    source += "".join(
        f"__global__ void run_{name}(const struct call *call, void *const *in, double *out)"
        f"{{ {name}(call, in, threadIdx.x, out); out[0] = apply_epilogue(call, in, 0, out[0]); }}\n"
        for name in names
    )
    program = ctypes.c_void_p()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, 0, 0) == 0
    options = (ctypes.c_char_p * 2)(f"-I{ROOT / 'src'}".encode(), b"--fmad=false")
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()


@pytest.mark.full
def test_onednn_3(tmp_path):
    prefix = os.environ.get("ONEDNN3_PREFIX")
    if not prefix:
        pytest.skip("oneDNN 3 comes from conda-forge, and micromamba was not found")
    build = tmp_path / "build"
    library = (f"-DDNNL_INCLUDE_DIR={prefix}/include", f"-DDNNL_LIBRARY={prefix}/lib/libdnnl.so")
    flags = ("-GNinja", "-DTRAINMARK_TESTS=ON", "-DTRAINMARK_WERROR=ON", *library)
    subprocess.run(["cmake", "-S", ROOT, "-B", build, *flags], check=True)
    subprocess.run(["ninja", "-C", build, "trainmark", "test_kernels"], check=True)
    subprocess.run(["ctest", "--output-on-failure", "-R", "kernels"], cwd=build, check=True)

    words = ("train", "mobilenet_v2", "--batch=2", "--steps=2", "--tune=60")
    record = Trainmark(tmp_path, build / "trainmark").record(*words)
    assert record["system"]["libraries"]["onednn"].startswith("3.")
    assert not any("wrong" in warning for warning in record["warnings"])
