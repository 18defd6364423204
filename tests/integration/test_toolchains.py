"""The sources under compilers and libraries other than the default build's."""

import os
import shutil
import subprocess

import pytest

from running import ROOT, Trainmark, value

OPERATOR_TESTS = ("test_kernels", "test_gradients")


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


def operator_tests_pass(build):
    words = ["ctest", "--output-on-failure", "--no-tests=error", "--timeout", "3600"]
    subprocess.run([*words, "-R", "|".join(OPERATOR_TESTS)], cwd=build, check=True)


def assert_trains_like_the_default_build(other, trainmark):
    words = ("train", "resnet20", "--batch=4", "--steps=3", "--threads=2", "--seed=1")
    record, expected = other.record(*words), trainmark.record(*words)
    assert record["status"] == "ok"
    assert value(record, "loss") == pytest.approx(value(expected, "loss"), rel=1e-3)


@pytest.mark.full
def test_clang(tmp_path, trainmark):
    build = ROOT / "build" / "clang"
    flags = ("-GNinja", "-DTRAINMARK_TESTS=ON", "-DTRAINMARK_WERROR=ON", "-DCMAKE_C_COMPILER=clang")
    subprocess.run(["cmake", "-S", ROOT, "-B", build, *flags], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    operator_tests_pass(build)
    assert_trains_like_the_default_build(Trainmark(tmp_path, build / "trainmark"), trainmark)


def emulating(processor):
    """The program starts itself, so the kernel must know the emulator: in these namespaces alone."""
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


@pytest.mark.full
@pytest.mark.parametrize("processor", ["aarch64", "ppc64le"])
def test_other_processors(tmp_path, trainmark, processor):
    words = [ROOT / "scripts" / "cross-build", processor, "trainmark", *OPERATOR_TESTS]
    sysroot = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    build = ROOT / "build" / processor
    operator_tests_pass(build)
    env = {"QEMU_LD_PREFIX": sysroot}
    emulated = Trainmark(tmp_path, build / "trainmark", emulating(processor), env)
    assert_trains_like_the_default_build(emulated, trainmark)
