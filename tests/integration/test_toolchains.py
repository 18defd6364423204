"""The sources under compilers and libraries other than the default build's."""

import os
import subprocess

import pytest

from running import ROOT, Trainmark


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
