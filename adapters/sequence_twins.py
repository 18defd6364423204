"""Twins of the models of text and speech: Hugging Face's own where it has one.

A batch is a dict in the form of trainmark's safetensors data: `input`, `attention_mask`, `target`.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

Batch = dict[str, Tensor]

IGNORED = -100
PADDING, START, END, UNKNOWN = range(4)
ALPHABET = "_ 'abcdefghijklmnopqrstuvwxyz"
SPECTRUM_BINS = 161


class Translator(nn.Module):
    label_smoothing = 0.0

    def encode(self, source: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, memory: Tensor, mask: Tensor, prefix: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, source: Tensor, mask: Tensor, prefix: Tensor) -> Tensor:
        return self.decode(self.encode(source, mask), mask, prefix)


class Transformer(Translator):
    label_smoothing = 0.1

    def __init__(self, vocabulary: int, layers: int, width: int, heads: int, inner: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.transformer = nn.Transformer(width, heads, layers, layers, inner, batch_first=True)
        self.transformer.encoder.use_nested_tensor = False
        self.dropout = nn.Dropout(0.1)

    def embed(self, tokens: Tensor) -> Tensor:
        width = self.embedding.embedding_dim
        columns = torch.arange(0, width, 2, dtype=torch.float64, device=tokens.device)
        rates = 1e4 ** (-columns / width)
        angles = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * rates
        places = torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
        x = self.embedding(tokens) * math.sqrt(width)
        return self.dropout(x + places.to(x.dtype))

    def encode(self, source: Tensor, mask: Tensor) -> Tensor:
        return self.transformer.encoder(self.embed(source), src_key_padding_mask=~mask)

    def decode(self, memory: Tensor, mask: Tensor, prefix: Tensor) -> Tensor:
        later = nn.Transformer.generate_square_subsequent_mask(
            prefix.shape[1], memory.device, memory.dtype
        )
        x = self.transformer.decoder(
            self.embed(prefix), memory, later, memory_key_padding_mask=~mask, tgt_is_causal=True
        )
        return functional.linear(x, self.embedding.weight)


class Reader(nn.Module):
    """Padding comes last and the LSTM runs one way, so it needs no packing and oneDNN runs it."""

    def __init__(self, vocabulary: int, layers: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.lstm(self.embedding(tokens))[0]


class Seq2Seq(Translator):
    def __init__(self, vocabulary: int, layers: int, width: int) -> None:
        super().__init__()
        self.encoder = Reader(vocabulary, layers, width)
        self.keys_and_values = nn.Linear(width, 2 * width)
        self.decoder = Reader(vocabulary, layers, width)
        self.combine = nn.Linear(2 * width, width)
        self.output = nn.Linear(width, vocabulary)
        for weights in self.parameters():
            nn.init.uniform_(weights, -0.1, 0.1)

    def encode(self, source: Tensor, mask: Tensor) -> Tensor:
        return self.keys_and_values(self.encoder(source))

    def decode(self, memory: Tensor, mask: Tensor, prefix: Tensor) -> Tensor:
        state = self.decoder(prefix)
        keys, values = memory[:, None].chunk(2, dim=3)
        context = functional.scaled_dot_product_attention(
            state[:, None], keys, values, mask[:, None, None]
        )
        return self.output(self.combine(torch.cat([state, context[:, 0]], dim=2)).tanh())


class BothWays(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(before, width, batch_first=True, bidirectional=True)
        self.bn = nn.BatchNorm1d(width)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        both, _ = pad_packed_sequence(self.gru(packed)[0], True, total_length=x.shape[1])
        summed = torch.add(*both.chunk(2, dim=2))
        return self.bn(summed.flatten(0, 1)).view_as(summed)


class DeepSpeech2(nn.Module):
    def __init__(self, layers: int, width: int, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, channels, (11, 41), (2, 2), (5, 20), bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, (11, 21), (1, 2), (5, 10), bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        befores = [41 * channels] + [width] * (layers - 1)
        self.layers = nn.ModuleList(BothWays(before, width) for before in befores)
        self.fc = nn.Linear(width, width)
        self.output = nn.Linear(width, len(ALPHABET))

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        kept = mask[:, None, ::2, None]
        x = (frames * mask[..., None])[:, None]
        x = self.bn1(self.conv1(x)).relu() * kept
        x = self.bn2(self.conv2(x)).relu() * kept
        x = x.permute(0, 2, 3, 1).flatten(2)
        lengths = mask[:, ::2].sum(1).cpu()
        for layer in self.layers:
            x = layer(x, lengths)
        return self.output(self.fc(x).relu())


def _tiny_bert(layers: int, width: int, positions: int = 128) -> dict[str, int]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": width // 32,
        "intermediate_size": 4 * width,
        "vocab_size": 1024,
        "max_position_embeddings": positions,
    }


_BERT_LARGE = _tiny_bert(24, 1024, 512) | {"num_attention_heads": 16, "vocab_size": 30522}
_ROBERTA = {"layer_norm_eps": 1e-5, "type_vocab_size": 1}

# Hugging Face's type of model, and how the full and the tiny size differ from its defaults.
_CONFIGS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "gpt2": (
        "gpt2",
        {},
        {"n_layer": 2, "n_embd": 128, "n_head": 4, "vocab_size": 256, "n_positions": 256}
        | {"bos_token_id": None, "eos_token_id": None},
    ),
    "bert-base": ("bert", {}, _tiny_bert(2, 64)),
    "bert-large": ("bert", _BERT_LARGE, _tiny_bert(4, 96)),
    "roberta-base": (
        "roberta",
        _ROBERTA | {"vocab_size": 50265, "max_position_embeddings": 514},
        _ROBERTA | _tiny_bert(2, 64, 130),
    ),
    "distilbert": (
        "distilbert",
        {},
        {"n_layers": 2, "dim": 64, "n_heads": 2, "hidden_dim": 256, "vocab_size": 1024}
        | {"max_position_embeddings": 128},
    ),
}
NAMES = (*_CONFIGS, "transformer", "seq2seq", "deepspeech2")


def _from_hugging_face(name: str, tiny: bool, sizes: dict[str, int]) -> nn.Module:
    # Importing it takes seconds and much memory, which the other twins should not be charged.
    import transformers

    kind, full, small = _CONFIGS[name]
    config = transformers.AutoConfig.for_model(kind, **(small if tiny else full) | sizes)
    if name == "gpt2":
        config.use_cache = False
        return transformers.GPT2LMHeadModel(config)
    return transformers.AutoModelForSequenceClassification.from_config(config)


def build(
    name: str,
    size: str = "full",
    vocabulary: int = 0,
    classes: int = 0,
    positions: int = 0,
    token_types: int = 0,
) -> nn.Module:
    """A size of 0 means the model's default."""
    tiny = size == "tiny"
    if name == "transformer":
        shape = (2, 128, 4, 256) if tiny else (6, 512, 8, 2048)
        return Transformer(vocabulary or (8192 if tiny else 32768), *shape)
    if name == "seq2seq":
        return Seq2Seq(vocabulary or (8192 if tiny else 17188), 2, 128 if tiny else 512)
    if name == "deepspeech2":
        return DeepSpeech2(2, 128, 8) if tiny else DeepSpeech2(7, 1760, 32)
    sizes = {"vocab_size": vocabulary, "num_labels": classes, "type_vocab_size": token_types}
    sizes["n_positions" if name == "gpt2" else "max_position_embeddings"] = positions
    return _from_hugging_face(name, tiny, {key: value for key, value in sizes.items() if value})


def remove_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
        if isinstance(module, nn.MultiheadAttention):
            module.dropout = 0


def prefix_of(target: Tensor) -> Tensor:
    prefix = functional.pad(target[:, :-1], (1, 0), value=START)
    return prefix.masked_fill(target == IGNORED, PADDING)


def logits_of(model: nn.Module, batch: Batch) -> Tensor:
    mask = batch.get("attention_mask")
    if isinstance(model, Translator):
        return model(batch["input"], batch["attention_mask"].bool(), prefix_of(batch["target"]))
    if isinstance(model, DeepSpeech2):
        return model(batch["input"], batch["attention_mask"].bool())
    return model(batch["input"], attention_mask=mask).logits


def loss_of(
    model: nn.Module, logits: Tensor, batch: Batch, smoothing: float | None = None
) -> Tensor:
    target = batch["target"]
    if isinstance(model, DeepSpeech2):
        lengths = batch["attention_mask"][:, ::2].sum(1), (target != IGNORED).sum(1)
        scores = logits.log_softmax(2).transpose(0, 1)
        total = functional.ctc_loss(scores, target.clamp(min=0), *lengths, reduction="sum")
        return total / len(target)
    if smoothing is None:
        smoothing = model.label_smoothing if isinstance(model, Translator) else 0.0
    return functional.cross_entropy(
        logits.flatten(0, -2), target.flatten(), label_smoothing=smoothing
    )


def translate(model: Translator, source: Tensor, mask: Tensor, positions: int) -> list[list[int]]:
    """Greedily, to at most 10 tokens more than one and a half times the source."""
    limits = (mask.sum(1) * 3 // 2 + 10).clamp(max=positions).tolist()
    memory, prefix = model.encode(source, mask), torch.full((len(source), 1), START)
    while prefix.shape[1] <= max(limits) and not (prefix == END).any(1).all():
        prefix = torch.cat([prefix, model.decode(memory, mask, prefix)[:, -1:].argmax(2)], dim=1)
    rows = [[*row[1 : limit + 1], END] for row, limit in zip(prefix.tolist(), limits)]
    return [row[: row.index(END)] for row in rows]


def transcribe(logits: Tensor, mask: Tensor) -> list[str]:
    paths = [best[kept[::2]] for best, kept in zip(logits.argmax(2), mask.bool())]
    return ["".join(ALPHABET[i] for i in path.unique_consecutive() if i) for path in paths]
