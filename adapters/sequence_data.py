"""Text and speech for the twins, read by the rules of docs/sequence-data.md."""

import re
import string
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import soundfile
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sequence_twins import ALPHABET, END, IGNORED, SPECTRUM_BINS, UNKNOWN, Batch

Sample = tuple[Tensor, Tensor]

_PUNCTUATION = re.escape(string.punctuation)
_TOKEN = re.compile(f"[{_PUNCTUATION}]|[^\\s{_PUNCTUATION}]+")


@dataclass
class Corpus:
    train: list[Sample]
    test: list[Sample]
    words: list[str] = field(default_factory=list)
    # Of the test split, as tokens between spaces or as letters.
    sources: list[str] = field(default_factory=list)
    references: list[str] = field(default_factory=list)


def plain_text(path: Path, length: int) -> Corpus:
    text = torch.tensor(list(path.read_bytes()))
    border = len(text) - len(text) // 10
    parts = (part.unfold(0, length + 1, length) for part in (text[:border], text[border:]))
    train, test = ([(block[:-1], block[1:]) for block in part] for part in parts)
    return Corpus(train, test)


def _sentences(folder: Path, stem: str, language: str) -> list[list[str]]:
    (path,) = folder.glob(f"{stem}.{language}")
    return [_TOKEN.findall(line) for line in path.read_text().rstrip("\n").split("\n")]


def parallel_text(folder: Path, languages: str, vocabulary: int) -> Corpus:
    train, test = (
        [_sentences(folder, stem, language) for language in languages.split("-")]
        for stem in ("train", "test*")
    )
    counts = Counter(word for side in train for sentence in side for word in sentence)
    ranked = sorted(counts, key=lambda word: (-counts[word], word.encode()))
    words = ["<pad>", "<s>", "</s>", "<unk>", *ranked][:vocabulary]
    numbers = {word: number for number, word in enumerate(words)}

    def samples(sides: list[list[list[str]]]) -> list[Sample]:
        source, target = (
            [torch.tensor([*(numbers.get(word, UNKNOWN) for word in row), END]) for row in side]
            for side in sides
        )
        return list(zip(source, target, strict=True))

    sources, references = ([" ".join(row) for row in side] for side in test)
    return Corpus(samples(train), samples(test), words, sources, references)


def spectrogram(path: Path) -> Tensor:
    channels, rate = soundfile.read(path, always_2d=True)
    window, sound = (rate + 25) // 50, torch.from_numpy(channels).mean(1)
    starts = torch.arange(len(sound) * 100 // rate + 1) * rate // 100
    frames = sound[starts[starts + window <= len(sound)][:, None] + torch.arange(window)]
    sizes = torch.fft.rfft(frames * torch.hamming_window(window, dtype=sound.dtype)).abs()
    features = torch.nn.functional.pad(sizes * 320 / window, (0, SPECTRUM_BINS - sizes.shape[1]))
    features = features.log1p()
    return ((features - features.mean()) / features.std(correction=0)).float()


def clip_lists(folder: Path) -> Corpus:
    """train.tsv and test.tsv, whose transcripts are in the alphabet already."""
    train, test = (
        [line.split("\t") for line in (folder / name).read_text().splitlines()]
        for name in ("train.tsv", "test.tsv")
    )

    def samples(rows: list[list[str]]) -> list[Sample]:
        return [
            (spectrogram(folder / clip), torch.tensor([ALPHABET.index(c) for c in transcript]))
            for clip, transcript in rows
        ]

    return Corpus(samples(train), samples(test), references=[row[1] for row in test])


def padded(samples: list[Sample]) -> Batch:
    inputs, targets = zip(*samples, strict=True)
    return {
        "input": pad_sequence(inputs, batch_first=True),
        "attention_mask": pad_sequence([torch.ones(len(x)) for x in inputs], True).bool(),
        "target": pad_sequence(targets, batch_first=True, padding_value=IGNORED),
    }


def in_order(samples: list[Sample], batch: int) -> Iterator[Batch]:
    return (padded(samples[first : first + batch]) for first in range(0, len(samples), batch))


def shuffled(samples: list[Sample], batch: int) -> Iterator[Batch]:
    """One epoch of whole batches, each of samples of about one length."""
    kept = torch.randperm(len(samples))[: len(samples) // batch * batch].tolist()
    kept.sort(key=lambda i: max(map(len, samples[i])) + 3 * float(torch.rand(())))
    for first in (torch.randperm(len(kept) // batch) * batch).tolist():
        yield padded([samples[i] for i in kept[first : first + batch]])


def error_rate(guesses: list[str], references: list[str]) -> float:
    edits = 0
    for guess, reference in zip(guesses, references, strict=True):
        row = list(range(len(reference) + 1))
        for letter in guess:
            above, row = row, [row[0] + 1]
            for i, wanted in enumerate(reference):
                row.append(min(above[i] + (letter != wanted), above[i + 1] + 1, row[i] + 1))
        edits += row[-1]
    return edits / sum(map(len, references))
