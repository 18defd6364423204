"""Models of text and speech, and ViT, train and infer as their twins do, with ragged lengths."""

import pytest
import torch
from safetensors.torch import load_file, load_model, save_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import sequence_twins
import twins
from parity import (
    assert_same_training,
    logits_and_loss,
    ragged_batches,
    random_batches,
    save_batches,
    train_ours,
    twin_with_odd_weights,
)
from running import value

NAMES = ("vit_b_16", *sequence_twins.NAMES)
CLASSES = 3
SGD = ("--optimizer=sgd", "--lr=0.05", "--momentum=0.9", "--weight-decay=0.01")


def batches_for(name, steps, size="tiny", **shape):
    if name == "vit_b_16":
        return random_batches(steps, 2, (3, *[64 if size == "tiny" else 224] * 2), CLASSES)
    return ragged_batches(name, steps, **shape)


def check(trainmark, name, batches, flags, size="tiny", parts=1):
    model = twin_with_odd_weights(name, CLASSES, size)
    ours, record = train_ours(trainmark, name, model, batches, [f"--size={size}", *flags], parts)
    assert_same_training(ours, model, batches, record["config"], flags[:1] != SGD[:1])
    return record


@pytest.mark.parametrize("name", NAMES)
def test_two_steps_of_every_model(trainmark, name):
    check(trainmark, name, batches_for(name, 2), SGD)


@pytest.mark.parametrize("name", ["gpt2", "transformer", "seq2seq", "deepspeech2"])
def test_the_models_own_recipe(trainmark, name):
    check(trainmark, name, batches_for(name, 3), ())


@pytest.mark.parametrize("clip", [0.05, 1000])
def test_clipping_above_and_below_the_norm_on_noams_schedule(trainmark, clip):
    flags = (*SGD, f"--clip={clip}", "--schedule=noam", "--lr-warmup=2")
    config = check(trainmark, "distilbert", batches_for("distilbert", 4), flags)["config"]
    assert (config["clip"], config["schedule"], config["lr_warmup"]) == (clip, "noam", 2)


def test_sequences_longer_than_a_block_of_queries(trainmark):
    check(trainmark, "gpt2", batches_for("gpt2", 1, length=131), SGD)


@pytest.mark.parametrize("flag", ["--ranks=2", "--accumulate=2"])
def test_parts_of_a_batch_add_up_before_they_are_clipped(trainmark, flag):
    batches = batches_for("bert-base", 2, batch=4)
    check(trainmark, "bert-base", batches, (*SGD, "--clip=0.1", flag), parts=2)


@pytest.mark.full
@pytest.mark.parametrize("flag", ["--device=reference", "--isa=baseline", "--threads=5"])
@pytest.mark.parametrize("name", ["roberta-base", "transformer", "seq2seq", "deepspeech2"])
def test_other_code_paths(trainmark, name, flag):
    check(trainmark, name, batches_for(name, 1, batch=2, length=7), (*SGD, flag))


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_one_step_at_full_size(trainmark, name):
    """A key's bias has no gradient, so without weight decay it has no change to be judged by."""
    flags = (*SGD[:2], "--weight-decay=0.01", "--clip=1")
    check(trainmark, name, batches_for(name, 1, "full"), flags, "full")


@pytest.mark.parametrize("name", ["gpt2", "roberta-base", "transformer", "seq2seq", "deepspeech2"])
def test_inference_gives_the_twins_logits_and_quality(trainmark, name):
    model = twin_with_odd_weights(name, CLASSES, "tiny").eval()
    (batch,) = batches_for(name, 1, batch=5)
    save_model(model, trainmark.folder / "w")
    save_batches([batch], trainmark.folder / "d")
    words = ("infer", name, "--size=tiny", "--weights=w", "--data=d", "--batch=2", "--steps=1")
    record = trainmark.record(*words, "--outputs=o", "--tune=0")
    with torch.no_grad():
        logits, _ = logits_and_loss(model.double(), batch, torch.float64, None)
    ours = load_file(trainmark.folder / "o")["output"].double()
    # What a translator gives after the end of a sentence is no part of it.
    counts = batch["target"] != -100 if isinstance(model, sequence_twins.Translator) else ...
    allowed = 2e-5 * float(logits.abs().max())
    torch.testing.assert_close(ours[counts], logits[counts], rtol=0, atol=allowed)
    if "perplexity" in record["metrics"]:
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["target"].flatten())
        assert value(record, "perplexity") == pytest.approx(float(loss.exp()), rel=1e-4)


@pytest.mark.parametrize("name", ["transformer", "seq2seq"])
def test_decoding_a_token_at_a_time_is_the_twins_greedy_search(trainmark, name):
    model = twin_with_odd_weights(name, 0, "tiny").eval()
    # Fresh weights repeat one token whatever came before, which would hide a lost state.
    for key, weights in model.named_parameters():
        if key.endswith("bias") or "out_proj" in key:
            weights.data *= 0.3
        elif "norm" not in key and key != "embedding.weight":
            weights.data *= 4
    (batch,) = batches_for(name, 1, batch=5)
    save_model(model, trainmark.folder / "w")
    save_batches([batch], trainmark.folder / "d")
    words = ("infer", name, "--size=tiny", "--weights=w", "--data=d", "--batch=3", "--steps=1")
    trainmark.record(*words, "--decoded=t", "--tune=0")
    lines = (trainmark.folder / "t").read_text().splitlines()
    with torch.no_grad():
        theirs = sequence_twins.translate(model, batch["input"], batch["attention_mask"] > 0, 100)
    assert len({token for row in theirs for token in row}) > 20
    assert [[int(token) for token in line.split("\t")[0].split()] for line in lines] == theirs


def fresh_twin(name, size):
    torch.manual_seed(0)
    return twins.build(name, size=size) if name == "vit_b_16" else sequence_twins.build(name, size)


@pytest.mark.parametrize("name", ["vit_b_16", "gpt2", "roberta-base", *sequence_twins.NAMES[-3:]])
def test_fresh_weights_are_drawn_as_the_twins_are(trainmark, name):
    still = ("--steps=1", "--batch=2", "--optimizer=sgd", "--lr=0", "--tune=0")
    trainmark.record("train", name, "--size=tiny", *still, "--save=w")
    ours, twin = load_file(trainmark.folder / "w"), fresh_twin(name, "tiny")
    for key, theirs in twin.named_parameters():
        spread, mean = (float(moment) for moment in torch.std_mean(theirs.detach()))
        noise = 6 * spread / theirs.numel() ** 0.5
        assert float(ours[key].mean()) == pytest.approx(mean, abs=noise), key
        assert float(ours[key].std()) == pytest.approx(spread, abs=noise), key
    assert "lm_head.weight" not in ours
    load_model(twin, trainmark.folder / "w", strict=True)


def test_sizes_and_flops_are_the_twins(trainmark):
    """PyTorch's counter does not see into its recurrent layers."""
    listed = {model["name"]: model for model in trainmark.record("list")["models"]}
    for name in NAMES:
        with torch.device("meta"):
            twin = fresh_twin(name, "full")
        assert listed[name]["parameters"] == sum(p.numel() for p in twin.parameters()), name
        if name in ("seq2seq", "deepspeech2"):
            continue
        tiny = listed[name]["tiny"]
        tokens = torch.full((1, tiny.get("seq", 1)), 5)
        batch = {"input": tokens, "target": tokens, "attention_mask": torch.ones_like(tokens)}
        twin = fresh_twin(name, "tiny")
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            if name == "vit_b_16":
                twin(torch.zeros(1, 3, 64, 64))
            else:
                sequence_twins.logits_of(twin, batch)
        assert tiny["forward_flops"] == counter.get_total_flops(), name
