"""scripts/gpu-check on the doubles. tests/integration runs all of it, and PyTorch's side."""

import re

import pytest

from gpu_check.speed import GOALS, describe
from gpu_checking import finish, gpu_check, start
from gpu_doubles import environment
from processes import wait_for, working_in
from running import PROGRAM, ROOT

BUILD = f"--build={PROGRAM.resolve().parent}"


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


def test_a_sound_gpu_passes_and_is_named(tmp_path):
    only = "--only=libraries,cudnn-properties,nvml,nccl/1,nccl/2,green-contexts,probe/bus"
    checked = gpu_check(tmp_path, BUILD, only, "--small", env=environment(count=1))
    assert checked.code == 0, checked.report
    skipped = {name for name, verdict in checked.verdicts.items() if verdict != "passed"}
    assert skipped == {"nccl/2", "green-contexts"}
    assert "5 passed, 0 failed, 0 timed out, 2 skipped" in checked.report
    assert checked.reasons["nccl/2"] == "there is only one GPU"
    assert "\nGPU: test double (sm_90)\n" in checked.report
    assert '\n{"deviceName":"test double"}\n' in checked.report
    assert "  3  nvmlDeviceGetNvLinkState" in checked.report


def test_every_query_of_nvml_is_asked():
    def calls(path):
        return set(re.findall(r"\b(nvml[A-Z]\w+)[,)]", (ROOT / path).read_text()))

    used = set(re.findall(r"X\((nvml\w+)\)", (ROOT / "src/system/nvml.c").read_text()))
    assert len(used) > 30 and used <= calls("tests/cuda/machine/nvml_queries.c")


@pytest.mark.parametrize(
    ("fault", "name", "reason"),
    [
        ("nccl-wrong-sum", "nccl/2", "all-reduce gives"),
        ("out-of-memory=1", "losses/convnet", "is out of memory"),
        ("wrong-algorithms=1", "losses/convnet", "kernels gave wrong results"),
    ],
)
def test_a_fault_fails_its_check_and_the_rest_go_on(tmp_path, fault, name, reason):
    only = f"--only={name},green-contexts"
    checked = gpu_check(tmp_path, BUILD, only, "--jobs=1", env=environment(faults=fault))
    assert checked.code == 1
    assert checked.verdicts == {name: "failed", "green-contexts": "skipped"}
    assert reason in checked.reasons[name]


def test_a_gpu_that_learns_otherwise_fails(tmp_path):
    """Its kernels are right, so only the losses can tell."""
    slower = '[[ $* != *=cuda* ]] || set -- "${@/--lr=0.01/--lr=0.009}"'
    write_script(tmp_path / "b" / "trainmark", f'{slower}\nexec {PROGRAM.resolve()} "$@"')
    checked = gpu_check(tmp_path, "--build=b", "--only=losses/convnet", env=environment())
    assert checked.code == 1 and "in fp32, the loss of step 2" in checked.reasons["losses/convnet"]


@pytest.mark.parametrize(
    ("printed", "verdict", "code"),
    [("ERROR SUMMARY: 2 errors", "failed", 1), ("Error: Device not supported", "skipped", 3)],
)
def test_the_sanitizer_is_heard_and_secrets_are_not(tmp_path, printed, verdict, code):
    write_script(tmp_path / "bin" / "compute-sanitizer", f"echo $HUB_TOKEN $HOME/x {printed}")
    env = environment() | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HUB_TOKEN": "not-for-a-report"}
    checked = gpu_check(tmp_path, BUILD, "--only=sanitizer/gpt2", env=env | {"HOME": "/home/ann"})
    assert (checked.code, checked.verdicts) == (code, {"sanitizer/gpt2": verdict})
    assert f"[HUB_TOKEN] ~/x {printed}" in checked.report and "not-for-a" not in checked.report


def test_a_hang_ends_at_the_deadline(tmp_path):
    flags = ("--only=nccl/2,probe/bus", "--time=6")
    checked = gpu_check(tmp_path, BUILD, *flags, env=environment(faults="nccl-hang=1"))
    assert checked.code == 1 and set(checked.verdicts.values()) == {"timed out"}
    assert checked.reasons["nccl/2"].startswith("it was stopped after")
    assert checked.reasons["probe/bus"] == "it was not started"
    wait_for(lambda: not working_in(tmp_path), 5)


def test_an_interrupted_run_leaves_its_report(tmp_path):
    flags = ("--only=libraries,nccl/2", "--jobs=1")
    process = start(tmp_path, BUILD, *flags, env=environment(faults="nccl-hang=1"))
    assert process.stderr.readline().startswith("passed")
    process.terminate()
    checked = finish(tmp_path, process)
    assert (checked.code, checked.verdicts) == (130, {"libraries": "passed", "nccl/2": "timed out"})
    wait_for(lambda: not working_in(tmp_path), 5)


@pytest.mark.parametrize(
    ("flag", "settings", "code", "reason"),
    [
        ("--small", {"visible": ""}, 3, "no NVIDIA GPU was found"),
        ("--small", {"faults": "driver-mismatch"}, 3, "does not match the kernel's NVIDIA module"),
        ("--only=nvm", {}, 2, "--only: 'nvm' is not one of libraries"),
        ("--time=nan", {}, 2, "--time"),
        ("--python=nowhere", {}, 2, "nowhere was not found"),
        ("--out=/dev/null/x", {}, 2, "--out: /dev/null/x cannot be written"),
    ],
)
def test_what_cannot_start_says_why(tmp_path, flag, settings, code, reason):
    checked = gpu_check(tmp_path, BUILD, flag, env=environment(**settings))
    assert (checked.code, checked.report) == (code, "") and reason in checked.stderr


def test_ratios_are_of_runs_in_the_same_round():
    rates = {"trainmark": [130, 260], "eager": [100, 200], "compiled": [131]}
    _, eager, compiled = describe("gpt2", rates, GOALS)
    assert eager.endswith("1.300 times that; the goal of 1.3 is met")
    assert compiled.endswith("0.992 times that; the goal of 1.0 is MISSED")
