"""scripts/gpu-check's peer, and the whole of it as a user would carry it to another machine."""

import re
import shutil
import subprocess
import sys

import pytest
import torch

import sequence_twins
from gpu_checking import gpu_check
from running import ROOT
from tuned_gpt2 import SIZES, Gpt2

GLIBC = re.compile(r"lib(c|m|mvec|dl|rt|pthread|resolv)\.so")


def test_the_tuned_gpt2_is_hugging_faces():
    torch.manual_seed(0)
    theirs, ours = sequence_twins.build("gpt2", "tiny", 250).eval(), Gpt2("tiny", 250, 0)
    weights = theirs.transformer.state_dict()
    assert weights.keys() == ours.state_dict().keys()
    for name, own in ours.state_dict().items():
        given = weights[name].normal_(std=0.3)
        own[: len(given) if name == "wte.weight" else None] = given.t() if ".c_" in name else given
    tokens = torch.randint(250, (2, 20))
    torch.testing.assert_close(ours(tokens), theirs(tokens).logits, atol=2e-5, rtol=0)
    full = type(theirs.config)()
    assert SIZES["full"] == (full.n_layer, full.n_embd, full.n_head, full.n_positions)


@pytest.mark.full
def test_a_packed_tree_runs_every_check(tmp_path):
    built, carried = tmp_path / "built", tmp_path / "carried"
    unwanted = shutil.ignore_patterns("build", "dist", ".*", "__pycache__", "trainmark-results")
    shutil.copytree(
        ROOT, built, ignore=lambda at, names: unwanted(at, names) if at == str(ROOT) else ()
    )
    subprocess.run([built / "scripts" / "gpu-check", "--pack"], check=True)
    subprocess.run(["cmake", "--build", built / "build/portable", "--target=doubles"], check=True)
    shutil.copytree(built, carried, ignore=lambda at, _: ["build"] if at == str(built) else [])
    assert sum(path.stat().st_size for path in carried.rglob("*")) < 32 << 20

    packed = carried / "dist" / "gpu-check"
    programs = [path for path in packed.glob("*_*") if not path.suffix]
    listing = subprocess.check_output(["ldd", packed / "trainmark", *programs], text=True)
    for name, path in re.findall(r"(\S+) => (\S+)", listing):
        assert GLIBC.match(name) or path.startswith(str(packed)), name

    env = {
        "TRAINMARK_CUDA_PATH": str(built / "build/portable/tests/doubles/lib"),
        "CUDA_VISIBLE_DEVICES": "0,1",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    flags = ("--small", "--time=20000", "--jobs=2", "--python", sys.executable)
    checked = gpu_check(tmp_path, *flags, env=env, root=carried)
    skipped = {name.split("/")[0] for name, v in checked.verdicts.items() if v != "passed"}
    assert (checked.code, skipped) == (0, {"sanitizer", "green-contexts", "cupti", "share"}), (
        checked.stderr
    )
    assert checked.verdicts["share/timeslice"] == "passed"
    assert re.search(r"^gpt2, compiled: \S+ and \S+ samples/s$", checked.report, re.M)

    with (carried / "src" / "cli" / "main.c").open("a") as source:
        source.write("\n")
    stale = gpu_check(tmp_path, env=env, root=carried)
    assert stale.code == 2 and "was built from other sources" in stale.stderr
