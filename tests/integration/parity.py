"""Trains a twin in PyTorch and judges trainmark's result against it.

The truth is PyTorch in float64. Rounding is amplified by deep batch norm and by activations that
fall on the other side of zero, so the allowance is a small multiple of what PyTorch's own float32
gets wrong, in the worse of its two memory layouts.
"""

import copy
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save_file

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


def twin_with_odd_weights(name, classes):
    """Fresh batch norms and zero biases would hide a swapped or dropped tensor."""
    torch.manual_seed(0)
    model = twins.build(name, classes)
    for key, values in model.state_dict().items():
        if values.ndim == 1:
            values += 0.2 * (torch.rand_like(values) - 0.5)
        elif key.endswith("num_batches_tracked"):
            values += 3
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    return model


def train_twin(model, batches, make_optimizer, dtype, layout=torch.contiguous_format):
    model = copy.deepcopy(model).to(dtype, memory_format=layout)
    optimizer, schedule = make_optimizer(model.parameters())
    losses, outputs = [], []
    for images, labels in batches:
        optimizer.zero_grad()
        logits = model(images.to(dtype, memory_format=layout))
        loss = torch.nn.functional.cross_entropy(logits, labels)
        logits.retain_grad()
        loss.backward()
        optimizer.step()
        if schedule:
            schedule.step()
        losses.append(loss.item())
        outputs.append(torch.stack([logits.detach(), logits.grad]).flatten(1))
    by_step = torch.stack(outputs, dim=1).double()
    return Result(torch.tensor(losses, dtype=torch.float64), model.state_dict(), *by_step)


def train_ours(trainmark, name, model, batches, flags):
    images, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    save_file(model.state_dict(), trainmark.folder / "start")
    save_file({"input": images, "target": labels}, trainmark.folder / "data")
    record = trainmark.record(
        *("train", name, "--weights=start", "--data=data", "--save=end", "--dropout=0"),
        *("--batch", len(batches[0][1]), "--steps", len(batches), "--tune=0", *flags),
    )
    trained = copy.deepcopy(model)
    trained.load_state_dict(load_file(trainmark.folder / "end"), strict=True)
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


def assert_same_training(ours, model, batches, make_optimizer, steps_by_sign=False):
    truth = train_twin(model, batches, make_optimizer, torch.float64)
    peers = [
        train_twin(model, batches, make_optimizer, torch.float32, layout)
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
        print(f"{group}: off by {error:.2g} of the change; PyTorch's float32 by {own:.2g}")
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
