"""The sources under compilers and libraries other than the default build's."""

import os
import shutil
import subprocess

import pytest

from running import ROOT, Trainmark

OPERATOR_TESTS = ("test_kernels", "test_gradients")
NO_SPINNING = {"OMP_WAIT_POLICY": "passive"}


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
    subprocess.run(["ctest", "--output-on-failure", "-R", "^test_kernels"], cwd=build, check=True)

    words = ("train", "mobilenet_v2", "--batch=2", "--steps=2", "--tune=60")
    record = Trainmark(tmp_path, build / "trainmark").record(*words)
    assert record["system"]["libraries"]["onednn"].startswith("3.")
    assert not any("wrong" in warning for warning in record["warnings"])


def assert_trains_like_the_default_build(other, trainmark):
    words = (
        "train",
        "convnet",
        "--image-size=8",
        "--batch=4",
        "--steps=3",
        "--threads=2",
        "--tune=0",
    )
    record, expected = other.record(*words), trainmark.record(*words)
    assert record["status"] == "ok"
    assert record["series"]["loss"] == pytest.approx(expected["series"]["loss"], rel=1e-3)


@pytest.mark.full
def test_clang(tmp_path, trainmark):
    build = ROOT / "build" / "clang"
    flags = ("-GNinja", "-DTRAINMARK_TESTS=ON", "-DTRAINMARK_WERROR=ON", "-DCMAKE_C_COMPILER=clang")
    subprocess.run(["cmake", "-S", ROOT, "-B", build, *flags], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    for name in OPERATOR_TESTS:
        subprocess.run([build / "tests" / name], env=os.environ | NO_SPINNING, check=True)
    assert_trains_like_the_default_build(Trainmark(tmp_path, build / "trainmark"), trainmark)


def emulating(processor):
    """The program starts itself, so the kernel must know the emulator, in a namespace of ours."""
    machine = {"aarch64": r"\xb7\x00", "ppc64le": r"\x15\x00"}[processor]
    rule = f":{processor}:M:18:{machine}::{shutil.which(f'qemu-{processor}')}:"
    folder = "/proc/sys/fs/binfmt_misc"
    script = (
        f"mount -t binfmt_misc none {folder}; printf %s '{rule}' >{folder}/register; exec \"$@\""
    )
    launcher = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]
    if subprocess.run([*launcher, "true"]).returncode:
        pytest.skip("a user namespace has its own binfmt_misc only since Linux 6.7")
    return launcher


@pytest.fixture(scope="module", params=["aarch64", "ppc64le"])
def cross_build(request):
    """The processor, the build's folder, and the environment for qemu."""
    words = [ROOT / "scripts" / "cross-build", request.param, "trainmark", *OPERATOR_TESTS]
    sysroot = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    env = {"QEMU_LD_PREFIX": sysroot, "TRAINMARK_UNDER_EMULATOR": "1"} | NO_SPINNING
    return request.param, ROOT / "build" / request.param, env


@pytest.mark.full
@pytest.mark.xdist_group("cross")
def test_training_on_another_processor(cross_build, tmp_path, trainmark):
    processor, build, env = cross_build
    emulated = Trainmark(tmp_path, build / "trainmark", emulating(processor), env)
    assert_trains_like_the_default_build(emulated, trainmark)


@pytest.mark.full
@pytest.mark.xdist_group("cross")
@pytest.mark.parametrize("name", OPERATOR_TESTS)
def test_operators_on_another_processor(cross_build, name):
    processor, build, env = cross_build
    words = [f"qemu-{processor}", build / "tests" / name]
    subprocess.run(words, env=os.environ | env, check=True, timeout=3 * 3600)
