"""Tuned PyTorch for detection, adversarial training and play, on a record's settings."""

import itertools
import time
from collections.abc import Callable

import torch

import a3c_twin
import wgan_twin
from detection_twin import Detector
from draws import Draws
from harness import Json
from peer_tasks import peak_memory, serve_task, set_up
from recipes import make_optimizer, make_update

LAST = torch.channels_last


def rate_of(config: Json, samples: int, step: Callable[[], object]) -> float:
    for _ in range(2):
        step()
    start = time.perf_counter()
    for _ in range(config["steps"] - 2):
        step()
    return float(samples * (config["steps"] - 2) / (time.perf_counter() - start))


def detection(config: Json) -> float:
    model = Detector(config["size"], config["classes"]).to(memory_format=LAST)
    update = make_update(model, config)
    height, width = map(int, config["image_size"].split("x"))
    images = torch.randn(config["batch"], 3, height, width).contiguous(memory_format=LAST)
    starts = torch.rand(3, 2) * 0.4
    boxes = torch.cat([starts, starts + 0.1 + torch.rand(3, 2) / 2], 1)
    target = {"boxes": boxes * torch.tensor([width, height] * 2), "labels": torch.arange(1, 4)}

    def step() -> None:
        _, losses = model(images, [(height, width)] * len(images), [target] * len(images))
        losses.sum().backward()
        update()

    return rate_of(config, config["batch"], step)


def generation(config: Json) -> float:
    side, batch = config["image_size"], config["batch"]
    model = wgan_twin.Wgan(config["size"], config["channels"], side).to(memory_format=LAST)
    optimizers = (
        make_optimizer(model.critic, config, True),
        make_optimizer(model.generator, config, True),
    )
    images = torch.randn(batch, config["channels"], side, side).contiguous(memory_format=LAST)
    return rate_of(
        config,
        batch * wgan_twin.CRITIC_STEPS,
        lambda: wgan_twin.take_step(model, itertools.repeat(images), optimizers, lambda _: Draws()),
    )


def play(config: Json) -> float:
    """Its games cost nothing, and it takes the faster way: keeping the graphs of the moves, or
    working the moves out again in one batch."""
    model = a3c_twin.Agent(config["size"]).to(memory_format=LAST)
    update = make_update(model, config)
    games, moves = config["batch"], config["rollout"]
    shape = (games * (moves + 1), a3c_twin.FRAMES, a3c_twin.SIDE, a3c_twin.SIDE)
    frames = torch.randint(256, shape, dtype=torch.uint8).contiguous(memory_format=LAST)
    rewards, ends = torch.rand(moves, games), torch.rand(moves, games) < 0.05

    def step(keeps_graphs: bool) -> None:
        *stacks, last = frames.split(games)
        heads, actions = [], []
        with torch.set_grad_enabled(keeps_graphs):
            for stack in stacks:
                heads.append(model(stack))
                actions.append(heads[-1].detach()[:, :-1].softmax(1).multinomial(1)[:, 0])
        with torch.no_grad():
            returns = a3c_twin.n_step_returns(rewards, ends, model(last)[:, -1]).flatten()
        judged = torch.cat(heads) if keeps_graphs else model(frames[:-games])
        weight = config["entropy_weight"]
        a3c_twin.losses(judged, torch.cat(actions), returns, weight).sum().backward()
        update()

    kept = rate_of(config, games * moves, lambda: step(True))
    return max(kept, rate_of(config, games * moves, lambda: step(False)))


def throughput(config: Json) -> Json:
    set_up(config)
    rate = {"faster_rcnn": detection, "wgan_gp": generation, "a3c": play}[config["model"]](config)
    return {"throughput": rate, "peak_memory": peak_memory()}


if __name__ == "__main__":
    serve_task((throughput,))
