"""Checkpoints as Hugging Face serves them give the outputs of its `transformers` library."""

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

import sequence_twins
from running import value

SENTENCES = [
    "A gorgeous, witty and seductive film that stays with you long after the credits have rolled.",
    "Dull.",
    "The plot makes no sense, and the actors know it.",
]
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def served(repository):
    try:
        return hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")


def tokenize(trainmark, repository, make_target):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    encoded = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    batch = {"input": encoded["input_ids"], "attention_mask": encoded["attention_mask"]}
    batch["target"] = make_target(batch)
    save_file(batch, trainmark.folder / "data")
    return batch


def assert_same_outputs(trainmark, name, weights, model, batch):
    words = ("infer", name, "--weights", weights, "--data=data", "--batch=3", "--steps=1")
    record = trainmark.record(*words, "--outputs=outputs", "--tune=0")
    with torch.no_grad():
        truth = sequence_twins.logits_of(model.eval().double(), batch)
        own = (sequence_twins.logits_of(model.float(), batch) - truth).abs().max()
    error = (load_file(trainmark.folder / "outputs")["output"] - truth).abs().max()
    print(f"{name}: off by {error:.2g}; PyTorch's float32 by {own:.2g}")
    assert error <= 4 * own + 2e-6 * truth.abs().max()
    return record, truth


def sentiments(_):
    return torch.tensor([1, 0, 0])


def next_tokens(batch):
    kept = batch["input"].masked_fill(batch["attention_mask"] == 0, -100)
    return torch.nn.functional.pad(kept[:, 1:], (0, 1), value=-100)


@pytest.mark.full
def test_gpt2(trainmark):
    weights = served("openai-community/gpt2")
    batch = tokenize(trainmark, "openai-community/gpt2", next_tokens)
    model = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
    record, logits = assert_same_outputs(trainmark, "gpt2", weights, model, batch)
    loss = sequence_twins.loss_of(model, logits, batch)
    assert value(record, "perplexity") == pytest.approx(float(loss.exp()), rel=1e-4)


def test_a_fine_tuned_classifier(trainmark):
    weights = served(SST2)
    batch = tokenize(trainmark, SST2, sentiments)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(SST2)
    record, logits = assert_same_outputs(trainmark, "distilbert", weights, model, batch)
    right = (logits.argmax(1) == batch["target"]).double().mean()
    assert value(record, "accuracy") == pytest.approx(float(right))
    assert not any("fresh" in warning for warning in record["warnings"])


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "repository", "fresh"),
    [
        ("bert-base", "google-bert/bert-base-uncased", "classifier"),
        ("roberta-base", "FacebookAI/roberta-base", "classifier.dense, classifier.out_proj"),
    ],
)
def test_an_encoder_gets_a_fresh_classifier(trainmark, name, repository, fresh):
    weights = served(repository)
    batch = tokenize(trainmark, repository, sentiments)
    still = ("--steps=1", "--batch=3", "--optimizer=sgd", "--lr=0", "--tune=0", "--data=data")
    trainmark.record("train", name, "--weights", weights, *still, "--save=saved")
    head = {k: v for k, v in load_file(trainmark.folder / "saved").items() if "classifier" in k}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
    assert not model.load_state_dict(head, strict=False).unexpected_keys
    record, _ = assert_same_outputs(trainmark, name, weights, model, batch)
    assert any(warning.endswith(f"start fresh: {fresh}.") for warning in record["warnings"])
    assert value(record, "accuracy") is None


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("gpt2", transformers.GPT2Model),
        ("bert-base", transformers.BertForPreTraining),
        ("roberta-base", transformers.RobertaModel),
        ("distilbert", transformers.DistilBertForMaskedLM),
    ],
)
def test_other_heads_come_in_and_ours_go_back(trainmark, name, kind):
    """With a vocabulary of its own, and with the old names of layer norm."""
    twin = sequence_twins.build(name, "tiny", vocabulary=300)
    source = kind(twin.config)
    source.save_pretrained(trainmark.folder / "hub")
    file = trainmark.folder / "hub" / "model.safetensors"
    renamed = {k.replace("Norm.weight", "Norm.gamma"): v + 1 for k, v in load_file(file).items()}
    save_file(renamed, trainmark.folder / "old")
    still = ("--size=tiny", "--steps=1", "--optimizer=sgd", "--lr=0", "--tune=0")
    record = trainmark.record("train", name, "--weights=old", *still, "--save", file)
    assert record["config"]["vocabulary"] == 300
    assert any("start fresh" in warning for warning in record["warnings"]) == (name != "gpt2")

    back, found = type(twin).from_pretrained(trainmark.folder / "hub", output_loading_info=True)
    assert not found["missing_keys"] and not found["unexpected_keys"]
    for key, weights in back.base_model.named_parameters():
        assert torch.equal(weights, source.base_model.get_parameter(key) + 1), key
