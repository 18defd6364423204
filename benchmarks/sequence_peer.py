"""The peer for text and speech: the twins with a fused optimiser, on a record's settings."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import sacrebleu
import torch
from torch import nn

import sequence_data
import sequence_twins
from harness import Json
from peer_tasks import serve_task, set_up
from recipes import make_update
from sequence_twins import logits_of, loss_of

TEST_BATCH = 64


def prepare(config: Json) -> nn.Module:
    set_up(config)
    sizes = config.get("vocabulary", 0), config.get("classes", 0)
    model = sequence_twins.build(config["model"], config["size"], *sizes)
    if config["dropout"] == 0:
        sequence_twins.remove_dropout(model)
    return model.to(memory_format=torch.channels_last).train()


def perplexity(model: nn.Module, data: sequence_data.Corpus) -> Json:
    total = 0.0
    for batch in sequence_data.in_order(data.test, TEST_BATCH):
        total += float(loss_of(model, logits_of(model, batch), batch)) * len(batch["target"])
    targets = [torch.cat([target for _, target in split]) for split in (data.train, data.test)]
    shares = (targets[0].bincount(minlength=256) + 1) / (len(targets[0]) + 256)
    by_frequency = -shares[targets[1]].log().mean()
    return {"quality": math.exp(total / len(data.test)), "trivial": math.exp(by_frequency)}


def bleu(model: nn.Module, data: sequence_data.Corpus) -> Json:
    assert isinstance(model, sequence_twins.Translator)
    guesses = []
    for batch in sequence_data.in_order(data.test, TEST_BATCH):
        rows = sequence_twins.translate(model, batch["input"], batch["attention_mask"], 100)
        guesses += [" ".join(data.words[token] for token in row) for row in rows]
    scores = [
        sacrebleu.corpus_bleu(lines, [data.references], tokenize="none", force=True).score
        for lines in (guesses, data.sources)
    ]
    return {"quality": scores[0], "trivial": scores[1]}


def character_error_rate(model: nn.Module, data: sequence_data.Corpus) -> Json:
    guesses = []
    for batch in sequence_data.in_order(data.test, TEST_BATCH):
        guesses += sequence_twins.transcribe(logits_of(model, batch), batch["attention_mask"])
    constants = ([word] * len(guesses) for word in {"", *data.references})
    return {
        "quality": sequence_data.error_rate(guesses, data.references),
        "trivial": min(sequence_data.error_rate(lines, data.references) for lines in constants),
    }


def learning(config: Json) -> Json:
    """Reads the data by itself, trains for the record's epochs, and tests once."""
    path = Path(config["data"])
    test: Callable[[nn.Module, sequence_data.Corpus], Json]
    if config["model"] == "gpt2":
        data, test = sequence_data.plain_text(path, config["seq"]), perplexity
    elif config["model"] == "deepspeech2":
        data, test = sequence_data.clip_lists(path), character_error_rate
    else:
        data = sequence_data.parallel_text(path, config["translate"], config["vocabulary"])
        test = bleu
    model = prepare(config)
    update = make_update(model, config)
    start = time.perf_counter()
    for _ in range(config["epochs"]):
        for batch in sequence_data.shuffled(data.train, config["batch"]):
            loss_of(model, logits_of(model, batch), batch).backward()
            update()
    seconds = time.perf_counter() - start
    with torch.no_grad():
        return test(model.eval(), data) | {"seconds": seconds}


if __name__ == "__main__":
    serve_task((learning,))
