"""On real text and speech, the twins and sacreBLEU find our qualities with our weights."""

import pytest
import sacrebleu
import torch
from safetensors.torch import load_file, load_model, save_model

import sequence_data
import sequence_peer
import sequence_twins
from parity import twin_with_odd_weights
from running import value
from spoken_digits import write_lists

TINY = ("--size=tiny", "--tune=0")


def trained_twin(trainmark, name, data, *flags):
    record = trainmark.record("train", name, *TINY, "--data", data, "--save=w", *flags)
    twin = sequence_twins.build(name, "tiny", record["config"].get("vocabulary", 0))
    load_model(twin, trainmark.folder / "w")
    return record, twin.eval().requires_grad_(False)


def decoded(trainmark, name, data):
    words = ("infer", name, *TINY, "--data", data, "--weights=w", "--steps=1", "--decoded=out")
    record = trainmark.record(*words)
    lines = (trainmark.folder / "out").read_text().splitlines()
    return record, *map(list, zip(*(line.split("\t") for line in lines), strict=True))


def test_perplexity_on_plain_text(trainmark, shared_data):
    path = trainmark.folder / "text"
    path.write_bytes((shared_data / "tinyshakespeare" / "input.txt").read_bytes()[:60000])
    record, twin = trained_twin(trainmark, "gpt2", path, "--epochs=2", "--batch=8", "--seq=32")
    theirs = sequence_peer.perplexity(twin, sequence_data.plain_text(path, 32))
    assert value(record, "perplexity") == pytest.approx(theirs["quality"], rel=1e-4)
    assert theirs["quality"] < 0.7 * theirs["trivial"]


def test_bleu_is_sacrebleus(trainmark, shared_data):
    folder = trainmark.folder / "pairs"
    folder.mkdir()
    # Most of the test is learnt by heart, which takes seconds. The rest has unknown words.
    for path in (shared_data / "multi30k").glob("train.*"):
        lines = path.read_text().splitlines(keepends=True)
        (folder / path.name).write_text("".join(lines[:96]))
        (folder / f"test{path.suffix}").write_text("".join(lines[60:110]))
    flags = ("--steps=110", "--batch=16", "--lr-warmup=30", "--lr=0.002", "--dropout=0")
    trained, twin = trained_twin(trainmark, "transformer", folder, *flags)
    record, guesses, references = decoded(trainmark, "transformer", folder)
    data = sequence_data.parallel_text(folder, "en-de", 8192)
    assert references == data.references
    score = sacrebleu.corpus_bleu(guesses, [references], tokenize="none", force=True).score
    assert 5 < score < 90
    assert value(record, "bleu") == pytest.approx(score, rel=1e-8)
    # A near tie may fall either way.
    assert value(trained, "bleu") == pytest.approx(
        sequence_peer.bleu(twin, data)["quality"], abs=0.1
    )


def test_character_error_rate_on_spoken_digits(trainmark, shared_data):
    (trainmark.folder / "lists").mkdir()
    lists = write_lists(shared_data / "fsdd" / "recordings", trainmark.folder / "lists")
    _, twin = trained_twin(trainmark, "deepspeech2", lists, "--epochs=5")
    record, guesses, references = decoded(trainmark, "deepspeech2", lists)
    ours = value(record, "character_error_rate")
    assert ours == pytest.approx(sequence_data.error_rate(guesses, references))
    theirs = sequence_peer.character_error_rate(twin, sequence_data.clip_lists(lists))
    assert ours == pytest.approx(theirs["quality"], abs=0.01)
    assert ours < theirs["trivial"]


def test_librispeech_gives_the_twins_logits(trainmark, shared_data):
    twin = twin_with_odd_weights("deepspeech2", 0, "tiny").eval().requires_grad_(False)
    save_model(twin, trainmark.folder / "w")
    root = shared_data / "librispeech"
    words = ("infer", "deepspeech2", *TINY, "--data", root, "--weights=w", "--steps=1", "--batch=3")
    trainmark.record(*words, "--outputs=out")
    clips = sorted(root.glob("*/test-clean/*/*/*.flac"))
    for clip, ours in zip(clips, load_file(trainmark.folder / "out")["output"], strict=True):
        frames = sequence_data.spectrogram(clip)[None]
        (theirs,) = twin(frames, torch.ones(frames.shape[:2], dtype=torch.bool))
        torch.testing.assert_close(ours[: len(theirs)], theirs, rtol=0, atol=1e-5)
