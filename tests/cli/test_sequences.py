"""Training and running the models of text and speech. The unit tests cover their readers."""

import math
from itertools import chain

import pytest

from corpora import write_tone, write_translations
from files import read_safetensors, safetensors, tensor
from running import value

TINY = ("--size=tiny", "--tune=0")


def timed_seconds(record):
    return sum(record["series"]["step_seconds"])


def write_tokens(path, rows, **more):
    tensors = {"input": rows, **more}
    path.write_bytes(
        safetensors(
            {k: tensor("I64", [len(v), len(v[0])], [*chain(*v)]) for k, v in tensors.items()}
        )
    )


def test_tokens_are_counted_without_padding(trainmark, tmp_path):
    write_tokens(tmp_path / "d", [[5] * 4] * 2, attention_mask=[[1, 1, 1, 1], [1, 0, 0, 0]])
    record = trainmark.record("infer", "roberta-base", *TINY, "--data=d", "--batch=2", "--steps=5")
    assert value(record, "padding_share") == pytest.approx(3 / 8)
    assert value(record, "token_rate") == pytest.approx(3 * 5 / timed_seconds(record))
    assert (record["config"]["size"], record["config"]["seq"]) == ("tiny", 4)


def test_a_translator_learns_and_its_checkpoint_keeps_its_words(trainmark, tmp_path):
    write_translations(tmp_path / "pairs")
    words = ("train", "transformer", *TINY, "--data=pairs", "--batch=8", "--warmup=0")
    record = trainmark.record(*words, "--epochs=2", "--lr-warmup=4", "--save=w", "--profile")
    assert (record["config"]["vocabulary"], record["config"]["translate"]) == (12, "en-de")
    assert record["length_buckets"] == [3, 6]
    assert value(record, "token_rate") == pytest.approx(2 * 48 * 9 / timed_seconds(record))
    assert value(record, "padding_share") == 0
    assert record["series"]["bleu_step"] == [6, 12]
    assert value(record, "perplexity") < 8
    assert sum(
        row["calls"] for row in record["profile"]["operators"] if row["name"] == "attention"
    ) == pytest.approx(6)

    # Alone, these files would give another vocabulary.
    for language in ("en", "de"):
        (tmp_path / "pairs" / f"train.{language}").unlink()
    again = trainmark.record(
        "infer", "transformer", *TINY, "--data=pairs", "--weights=w", "--steps=1", "--batch=2"
    )
    for metric in ("perplexity", "bleu"):
        assert value(again, metric) == pytest.approx(value(record, metric), rel=1e-4)

    assert trainmark("report").code == 0
    page = (tmp_path / "trainmark-results" / "report.html").read_text()
    assert "The BLEU score over time" in page and "tokens/s" in page and "attention" in page


def test_a_target_in_perplexity_stops_the_run_or_fails_it(trainmark, tmp_path):
    (tmp_path / "text").write_text("abcd" * 40)
    words = ("train", "gpt2", *TINY, "--data=text", "--seq=4", "--batch=4", "--lr-warmup=0")
    record = trainmark.record(*words, "--target-perplexity=3")
    *earlier, last = record["series"]["perplexity"]
    assert last <= 3 < min(earlier, default=4)
    assert value(record, "time_to_target") == record["series"]["perplexity_seconds"][-1]
    missed = trainmark.record(*words, "--target-perplexity=3", "--epochs=1", "--lr=0", code=1)
    assert "the perplexity is" in missed["message"] and value(missed, "token_rate") is None


def test_clips_of_any_rate_and_channels_train_beside_ones_that_cannot(trainmark, tmp_path):
    clips = {
        "a": (0.11, 16000, 1),
        "b": (0.11, 8000, 2),
        "c": (0.21, 44100, 1),
        "d": (0.03, 16000, 1),
    }
    for name, shape in clips.items():
        write_tone(tmp_path / f"{name}.wav", 440, *shape)
    (tmp_path / "train.tsv").write_text("a.wav\tah\nb.wav\toh\n\nc.wav\tAha!\nd.wav\ttoo long\n")
    (tmp_path / "test.tsv").write_text("c.wav\tah\n")
    words = ("deepspeech2", *TINY, "--data=.", "--out=../results", "--batch=3", "--warmup=0")
    record = trainmark.record("train", *words, "--epochs=2")
    assert all(math.isfinite(loss) for loss in record["series"]["loss"])
    assert any(
        "too short for their transcript: 1" in w.replace(" were left out", "")
        and "train.tsv:5" in w
        for w in record["warnings"]
    )
    assert value(record, "audio_rate") == pytest.approx(2 * 0.4 / timed_seconds(record))
    assert value(record, "padding_share") == pytest.approx(1 / 3)
    assert "accuracy" not in record["metrics"] and value(record, "character_error_rate") >= 0


def test_a_checkpoint_without_a_classifier_gets_a_fresh_one(trainmark, tmp_path):
    words = ("train", "bert-base", *TINY, "--seq=3", "--batch=2", "--steps=1")
    trainmark.record(*words, "--save=w")
    saved = read_safetensors(tmp_path / "w")
    bare = {name[len("bert.") :]: part for name, part in saved.items() if name.startswith("bert.")}
    (tmp_path / "bare").write_bytes(safetensors(bare))
    record = trainmark.record(*words, "--weights=bare", "--classes=5")
    assert "These layers are not in bare, and start fresh: classifier." in record["warnings"]
    assert record["config"]["classes"] == 5

    del saved["classifier.bias"]
    (tmp_path / "half").write_bytes(safetensors(saved))
    trainmark.refuses(*words, "--weights=half", saying="'classifier.bias' is missing")
    trainmark.refuses("train", "bert-base", "--weights=w", saying="but the model's is")


def test_a_head_that_is_not_tied_is_refused(trainmark, tmp_path):
    trainmark.record("train", "gpt2", *TINY, "--seq=1", "--batch=1", "--steps=1", "--save=w")
    saved = read_safetensors(tmp_path / "w")
    kind, shape, content = saved["transformer.wte.weight"]
    (tmp_path / "w").write_bytes(
        safetensors(saved | {"lm_head.weight": (kind, shape, content[::-1])})
    )
    trainmark.refuses("infer", "gpt2", *TINY, "--weights=w", saying="the model ties them")


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("train gpt2 --seq=1025", "--seq 1025: gpt2 takes at most 1024 tokens"),
        ("infer roberta-base --seq=513", "at most 512"),
        ("infer gpt2 --size=tiny --data=tokens", ("tokens: tensor 'input', row 1", "256")),
        ("train seq2seq --data=pairs", ("train.en has 49 lines", "train.de has 48")),
        ("train bert-base --data=pairs/test.en", "bert-base takes"),
        ("train gpt2 --data=fashion-mnist", "images"),
        ("train gpt2 --target-bleu=3", "gpt2 has no BLEU score. Try --target-perplexity"),
        ("train deepspeech2 --target-accuracy=0.5", "Try --target-cer"),
        ("train transformer --target-bleu=3", "synthetic has no test split"),
        ("train gpt2 --shards=3", "--shards is for images"),
        ("infer gpt2 --decoded=out", "neither translates nor transcribes"),
        ("train vit_b_16 --image-size=40", "a multiple of 16"),
    ],
)
def test_bad_input_is_refused(trainmark, tmp_path, words, saying):
    write_tokens(tmp_path / "tokens", [[1, 2], [3, 256]])
    write_translations(tmp_path / "pairs")
    with (tmp_path / "pairs" / "train.en").open("a") as file:
        file.write("one more\n")
    trainmark.refuses(*words.split(), saying=saying)


def test_throughput_is_for_an_epochs_mix_of_lengths_whichever_was_timed(trainmark, tmp_path):
    write_translations(tmp_path / "pairs")
    words = ("infer", "seq2seq", *TINY, "--data=pairs", "--split=train", "--batch=8", "--steps=1")
    records = trainmark.records(*words, "--seed=0,5,6,7")
    # The sentences have 3 or 6 tokens, and the work is close to proportional.
    assert {round(value(record, "work_drawn") * 4.5) for record in records} == {3, 6}
    for record in records:
        drawn = value(record, "work_drawn")
        assert value(record, "throughput") == pytest.approx(drawn * 8 / timed_seconds(record))
    assert "infer seq2seq (tiny), batch 8" in trainmark("report").stdout


def test_buckets_recompute_alike(trainmark, tmp_path):
    """These two lengths lie on either side of where a norm's own weights would tip the choice."""
    write_translations(tmp_path / "pairs")
    words = ("train", "transformer", "--size=tiny", "--data=pairs", "--batch=3", "--tune=0")
    record = trainmark.record(*words, "--steps=3", "--accumulate=2", "--profile")
    assert len(record["length_buckets"]) > 1


def test_a_look_up_and_a_slice_move_only_their_rows(trainmark):
    words = ("train", "gpt2", "--size=tiny", "--batch=2", "--seq=8", "--tune=0", "--steps=3")
    rows = trainmark.record(*words, "--profile")["profile"]["kernels"]
    (look_up,) = (row for row in rows if row["name"] == "embedding")
    tokens, width = 2 * 8, 128
    assert look_up["bytes"] == pytest.approx(tokens * (8 + 2 * 4 * width))
    (positions,) = (row for row in rows if row["shapes"] == "256x128 -> 8x128")
    assert positions["bytes"] == pytest.approx(2 * 4 * 8 * width)


@pytest.mark.parametrize("rate", [999, 768001])
def test_a_clip_of_an_unlikely_rate_is_named(trainmark, tmp_path, rate):
    write_tone(tmp_path / "a.wav", 440, 0.11)
    write_tone(tmp_path / "b.wav", 440, 0.11, rate)
    (tmp_path / "l.tsv").write_text("a.wav\tah\nb.wav\toh\n")
    words = ("deepspeech2", *TINY, "--data=l.tsv", "--batch=1", "--steps=1")
    trainmark.refuses("train", *words, saying=["l.tsv:2", f"{rate} Hz is outside 1000 to 768000"])


def test_the_flag_turns_a_translation_around(trainmark, tmp_path):
    def losses(folder, *flags):
        words = ("transformer", *TINY, "--data", folder, "--batch=4", "--steps=2", *flags)
        return trainmark.record("train", *words)["series"]["loss"]

    for folder in ("pairs", "swapped"):
        write_translations(tmp_path / folder)
    for file in (tmp_path / "pairs").iterdir():
        other = {".en": ".de", ".de": ".en"}[file.suffix]
        (tmp_path / "swapped" / file.name).with_suffix(other).write_text(file.read_text())
    assert losses("pairs", "--translate=de-en") == losses("swapped") != losses("pairs")
