"""Trains a twin in PyTorch and judges trainmark's result against it.

The truth is PyTorch in float64. Rounding is amplified by deep batch norm and by activations that
fall on the other side of zero, so the allowance is a small multiple of what PyTorch's own float32
gets wrong, in the worse of its two memory layouts and forms of attention.
"""

import copy
from dataclasses import dataclass

import torch
from safetensors.torch import load_model, save_file, save_model
from torch.nn.attention import SDPBackend, sdpa_kernel

import recipes
import sequence_twins
import twins

MULTIPLE = 4
# For where PyTorch is exact by luck: some tens of float32 roundings.
FLOOR = 2e-6


@dataclass
class Result:
    losses: torch.Tensor
    state: dict
    logits: torch.Tensor | None = None
    logit_gradients: torch.Tensor | None = None


def twin_with_odd_weights(name, classes, size="full"):
    """Fresh norms and zero biases would hide a swapped or dropped tensor."""
    torch.manual_seed(0)
    if name in sequence_twins.NAMES:
        model = sequence_twins.build(name, size, classes=classes)
    else:
        model = twins.build(name, classes, size)
    for key, values in model.state_dict().items():
        if values.ndim == 1 or (values.is_floating_point() and not values.any()):
            values += 0.2 * (torch.rand_like(values) - 0.5)
        elif key.endswith("num_batches_tracked"):
            values += 3
    sequence_twins.remove_dropout(model)
    return model


def logits_and_loss(model, batch, dtype, layout):
    """A batch is images and labels, or the dict that the twins of text and speech take."""
    if not isinstance(batch, dict):
        logits = model(batch[0].to(dtype, memory_format=layout))
        return logits, torch.nn.functional.cross_entropy(logits, batch[1])
    batch = {
        key: part.to(dtype) if part.is_floating_point() else part for key, part in batch.items()
    }
    logits = sequence_twins.logits_of(model, batch)
    return logits, sequence_twins.loss_of(model, logits, batch)


def stepping(make_optimizer, model):
    optimizer, schedule = make_optimizer(model.parameters())

    def update():
        optimizer.step()
        optimizer.zero_grad()
        if schedule:
            schedule.step()

    return update


@dataclass
class Mixed:
    """Products take 16 bits, as under autocast."""

    dtype: torch.dtype
    stores_all: bool  # so norms and embeddings round their results too, which autocast's do not
    skipped: tuple = ()  # steps that update nothing but statistics


def round_outputs(model, dtype):
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm | torch.nn.Embedding):
            module.register_forward_hook(lambda _module, _inputs, output: output.to(dtype))


def train_twin(model, batches, recipe, dtype, layout=torch.contiguous_format, mixed=None):
    """`recipe` is a record's settings, or a function that makes the optimiser and schedule."""
    model = copy.deepcopy(model).to(dtype, memory_format=layout)
    autocast = mixed.dtype if mixed and dtype == torch.float32 else None
    if autocast and mixed.stores_all and layout == torch.channels_last:
        round_outputs(model, autocast)
    update = (
        stepping(recipe, model) if callable(recipe) else recipes.make_update(model, recipe, False)
    )
    forms = [SDPBackend.MATH] + [SDPBackend.FLASH_ATTENTION] * (layout == torch.contiguous_format)
    losses, outputs = [], []
    for step, batch in enumerate(batches):
        with sdpa_kernel(forms), torch.autocast("cpu", autocast, enabled=bool(autocast)):
            logits, loss = logits_and_loss(model, batch, dtype, layout)
        logits.retain_grad()
        loss.backward()
        if mixed and step in mixed.skipped:
            model.zero_grad()
        update()
        losses.append(loss.item())
        outputs.append(torch.stack([logits.detach(), logits.grad]).flatten(1))
    by_step = torch.stack(outputs, dim=1).double()
    return Result(torch.tensor(losses, dtype=torch.float64), model.state_dict(), *by_step)


def save_batches(batches, path):
    parts = [b if isinstance(b, dict) else {"input": b[0], "target": b[1]} for b in batches]
    save_file({key: torch.cat([part[key] for part in parts]) for key in parts[0]}, path)
    return len(parts[0]["target"])


def train_ours(trainmark, name, model, batches, flags, parts=1):
    save_model(model, trainmark.folder / "start")
    batch = save_batches(batches, trainmark.folder / "data")
    record = trainmark.record(
        *("train", name, "--weights=start", "--data=data", "--save=end", "--dropout=0"),
        *("--batch", batch // parts, "--steps", len(batches), "--tune=0", *flags),
    )
    trained = copy.deepcopy(model)
    load_model(trained, trainmark.folder / "end", strict=True)
    for file in ("start", "end"):
        (trainmark.folder / file).unlink()
    losses = torch.tensor(record["series"]["loss"], dtype=torch.float64)
    return Result(losses, trained.state_dict()), record


def distance(a, b, keys):
    return sum(float((a[key].double() - b[key].double()).square().sum()) for key in keys) ** 0.5


def one_flipped_sign(truth, peers, keys):
    """An adaptive optimiser's first step is the rate times the sign of the gradient. Its errors
    therefore come whole, in whichever tensors have a gradient near zero."""
    return max(
        float((peer.state[key] - truth.state[key]).abs().max()) for peer in peers for key in keys
    )


def assert_same_training(ours, model, batches, make_optimizer, steps_by_sign=False, mixed=None):
    truth = train_twin(model, batches, make_optimizer, torch.float64, mixed=mixed)
    peers = [
        train_twin(model, batches, make_optimizer, torch.float32, layout, mixed)
        for layout in (torch.contiguous_format, torch.channels_last)
    ]

    # One loss's error is often near zero by luck. That of its many logits gives its usual size.
    logit_errors = torch.stack([peer.logits - truth.logits for peer in peers])
    usual = logit_errors.square().mean(2).sqrt().amax(0) * truth.logit_gradients.norm(dim=1)
    assert ((ours.losses - truth.losses).abs() <= MULTIPLE * usual + FLOOR * truth.losses).all()

    start = model.state_dict()
    groups = {
        "weights": [key for key, _ in model.named_parameters()],
        "statistics": [key for key in start if "running_" in key],
    }
    for group, keys in groups.items():
        if not keys:
            continue
        change = distance(truth.state, start, keys)
        own = max(distance(peer.state, truth.state, keys) for peer in peers) / change
        error = distance(ours.state, truth.state, keys) / change
        print(f"{group}: off by {error:.2g} of the change; PyTorch by {own:.2g}")
        assert error <= MULTIPLE * own + FLOOR, group
        # Tensor by tensor as well, or a small one could be all wrong unseen.
        flip = one_flipped_sign(truth, peers, keys) if steps_by_sign and group == "weights" else 0
        for key in keys:
            slack = max(distance(peer.state, truth.state, [key]) for peer in peers)
            slack += (own + FLOOR) * distance(truth.state, start, [key])
            assert distance(ours.state, truth.state, [key]) <= MULTIPLE * slack + flip, key
    for key in start:
        if key.endswith("num_batches_tracked"):
            assert ours.state[key] == truth.state[key]


def random_batches(steps, batch, shape, classes):
    generator = torch.Generator().manual_seed(1)
    return [
        (
            torch.randn(batch, *shape, generator=generator),
            torch.randint(classes, (batch,), generator=generator),
        )
        for _ in range(steps)
    ]


def ragged_batches(name, steps, batch=3, length=11):
    """Tokens or frames of several lengths: the first sample is whole, and the last shortest."""
    generator = torch.Generator().manual_seed(1)

    def lengths_to_mask(columns, least):
        lengths = torch.randint(least, columns + 1, (batch,), generator=generator)
        lengths[0], lengths[-1] = columns, least
        return torch.arange(columns) < lengths[:, None]

    def tokens(columns, end=40):
        return torch.randint(4, end, (batch, columns), generator=generator)

    def one_batch():
        if name == "deepspeech2":
            mask = lengths_to_mask(2 * length + 1, 13)
            frames = torch.randn(*mask.shape, sequence_twins.SPECTRUM_BINS, generator=generator)
            return frames, mask, tokens(4, 7).masked_fill(~lengths_to_mask(4, 1), -100)
        mask = lengths_to_mask(length, 1)
        ids = tokens(length).masked_fill(~mask, int(name == "roberta-base"))
        if name == "gpt2":
            return ids, mask, tokens(length).masked_fill(~mask, -100)
        if name in ("transformer", "seq2seq"):
            return ids, mask, tokens(length - 2).masked_fill(~lengths_to_mask(length - 2, 1), -100)
        return ids, mask, torch.randint(3, (batch,), generator=generator)

    made = (one_batch() for _ in range(steps))
    return [{"input": x, "attention_mask": mask.long(), "target": y} for x, mask, y in made]
