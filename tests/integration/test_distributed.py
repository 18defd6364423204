"""Several ranks give the weights of PyTorch's DistributedDataParallel, and still learn."""

import copy
import os

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import distributed, multiprocessing

from parity import FLOOR, MULTIPLE, distance, random_batches, twin_with_odd_weights
from running import value

STEPS, BATCH, RATE, WARMUP = 4, 3, 0.01, 3


def train_rank(rank, ranks, accumulate, model, batches, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=ranks)
    parts = ranks * accumulate
    for dtype in (torch.float64, torch.float32):
        wrapped = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model).to(dtype))
        optimizer = torch.optim.SGD(wrapped.parameters(), RATE * parts, momentum=0.9)
        warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / parts, total_iters=WARMUP)
        losses = torch.zeros(STEPS, dtype=torch.float64)
        for step in range(STEPS):
            optimizer.zero_grad()
            for images, labels in batches[step * parts + rank : (step + 1) * parts : ranks]:
                loss = torch.nn.functional.cross_entropy(wrapped(images.to(dtype)), labels)
                (loss / accumulate).backward()
                losses[step] += loss.item() / parts
            optimizer.step()
            warmup.step()
        distributed.all_reduce(losses)
        if rank == 0:
            torch.save((wrapped.module.state_dict(), losses), folder / str(dtype))
    distributed.barrier()
    # Gloo can hang as it shuts down.
    os._exit(0)


@pytest.mark.parametrize(
    ("name", "shape", "ranks", "accumulate"),
    [
        ("convnet", (1, 28, 28), 2, 2),
        pytest.param("convnet", (1, 28, 28), 4, 1, marks=pytest.mark.full),
        pytest.param("resnet20", (3, 32, 32), 2, 1, marks=pytest.mark.full),
    ],
)
def test_the_weights_are_those_of_ddp(
    trainmark, tmp_path, monkeypatch, name, shape, ranks, accumulate
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model = twin_with_odd_weights(name, 10)
    batches = random_batches(STEPS * ranks * accumulate, BATCH, shape, 10)
    multiprocessing.spawn(train_rank, (ranks, accumulate, model, batches, tmp_path), ranks)
    (truth, losses), (peer, _) = (torch.load(tmp_path / f"torch.float{bits}") for bits in (64, 32))

    images, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    start = model.state_dict()
    save_file(start, tmp_path / "start")
    save_file({"input": images, "target": labels}, tmp_path / "data")
    record = trainmark.record(
        *("train", name, "--weights=start", "--data=data", "--save=end", "--tune=0"),
        *("--batch", BATCH, "--steps", STEPS, "--ranks", ranks, "--accumulate", accumulate),
        *("--optimizer=sgd", "--momentum=0.9", "--lr", RATE, "--bucket-size=16KiB"),
        *("--lr-scaling=linear", "--lr-warmup", WARMUP),
    )
    ours = load_file(tmp_path / "end")
    assert record["series"]["loss"] == pytest.approx(losses.tolist(), rel=1e-4)
    for keys in (
        [key for key, _ in model.named_parameters()],
        [key for key in start if "running_" in key],
    ):
        allowed = MULTIPLE * distance(peer, truth, keys) + FLOOR * distance(truth, start, keys)
        assert distance(ours, truth, keys) <= allowed
    counts = [key for key in start if key.endswith("num_batches_tracked")]
    assert all(ours[key] == truth[key] for key in counts)


@pytest.mark.full
@pytest.mark.parametrize("flags", ["--ranks=2", "--ranks=4 --compress=fp16"])
def test_fashion_mnist_reaches_90_percent(trainmark, fashion_mnist, flags):
    words = ("train", "convnet", "--data=fashion-mnist", "--target-accuracy=0.9", "--epochs=3")
    assert value(trainmark.record(*words, "--global-batch=128", *flags.split()), "accuracy") >= 0.9


@pytest.mark.full
@pytest.mark.parametrize("suite", ["horovod", "clusters"])
def test_the_suites_run_small(trainmark, suite):
    *cases, _ = trainmark.records("run", suite, "--small")
    for case in cases:
        assert case["status"] == ("unsupported" if case["config"].get("nodes", 1) > 1 else "ok")
    assert ">ideal<" in (trainmark.folder / "trainmark-results" / "report.html").read_text()
