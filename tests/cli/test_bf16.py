"""--precision bf16 on a CPU: with the processor's instructions, or emulated when that is asked."""

import pytest

from running import HAS_BF16, value

SMALL = ("convnet", "--batch=4", "--steps=2", "--lr=0.001", "--tune=0")


def test_it_is_never_emulated_unasked(trainmark):
    record = trainmark.record("train", *SMALL, "--precision=bf16", code=0 if HAS_BF16 else 3)
    assert record["origin"] == "measured"
    assert HAS_BF16 or "--isa baseline emulates" in record["message"]
    record = trainmark.record("probe", "compute", "--precision=bf16", "--isa=avx2", code=3)
    assert "--isa avx2 has no" in record["message"]


def test_an_emulated_run_says_so_and_follows_fp32(trainmark):
    wide, narrow = trainmark.records("train", *SMALL, "--isa=baseline", "--precision=fp32,bf16")
    assert (wide["origin"], narrow["origin"]) == ("measured", "emulated")
    assert any("bf16 was emulated" in warning for warning in narrow["warnings"])
    assert not any("wrong" in warning for warning in narrow["warnings"])
    assert narrow["series"]["loss"] != wide["series"]["loss"]
    assert narrow["series"]["loss"] == pytest.approx(wide["series"]["loss"], rel=0.02)
    assert value(narrow, "memory_activations") < 0.7 * value(wide, "memory_activations")


def test_emulated_tenants_mark_the_record_of_their_sharing(trainmark):
    words = ("share", "convnet", "--image-size=8", "--batch=2", "--tune=0", "--duration=0.2")
    record = trainmark.record(*words, "--tenants=1", "--precision=bf16", "--isa=baseline")
    assert record["origin"] == "emulated"
