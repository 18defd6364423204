"""Detection, adversarial training and play, against their twins with the same samples and noise.

As in parity.py, the truth is PyTorch in float64, and the allowance follows from its float32.
"""

import copy
import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import normalize, to_tensor

import a3c_twin
import draws
import recipes
import wgan_twin
from detection_twin import Detector
from parity import FLOOR, MULTIPLE, distance
from running import value
from voc import COLOURS, add_image, random_objects

SEED = 3
SGD = ("--optimizer=sgd", "--lr=0.01", "--momentum=0.9", "--weight-decay=0.01")
FULL = pytest.mark.full
DEVICES = ["cpu", "cuda", pytest.param("reference", marks=FULL)]
LAYOUTS = (torch.contiguous_format, torch.channels_last)


@pytest.fixture
def on(request, device):
    """Trains with trainmark from a twin's weights, and gives the record and the new weights."""
    runner = request.getfixturevalue("gpu" if device == "cuda" else "trainmark")

    def train(name, model, *flags):
        save_file(model.state_dict(), runner.folder / "start")
        words = ("--weights=start", "--save=end", "--tune=0", "--seed", SEED, "--device", device)
        record = runner.record("train", name, *words, *flags)
        assert value(record, "parameters") == sum(p.numel() for p in model.parameters())
        trained = load_file(runner.folder / "end")
        assert trained.keys() == model.state_dict().keys()
        return record, trained

    return train


def oddly(build):
    """Fresh norms and zero biases would hide a swapped or dropped tensor."""
    torch.manual_seed(0)
    model = build()
    for values in model.state_dict().values():
        if values.ndim == 1:
            values += 0.2 * (torch.rand_like(values) - 0.5)
    return model


def assert_same(record, trained, names, model, train):
    """`train` takes a copy of the model, and gives the losses of those names in each step."""

    def result(dtype, layout):
        twin = copy.deepcopy(model).to(dtype, memory_format=layout)
        return train(twin, dtype).double(), twin.state_dict()

    losses, truth = result(torch.float64, LAYOUTS[0])
    peers = [result(torch.float32, layout) for layout in LAYOUTS]
    ours = torch.tensor([record["series"][name] for name in names], dtype=torch.float64).T
    # One loss's error is often near zero by luck, so a step's largest stands for all.
    usual = torch.stack([(peer - losses).abs() for peer, _ in peers]).amax((0, 2))[:, None]
    assert ((ours - losses).abs() <= MULTIPLE * usual + FLOOR * (1 + losses.abs())).all()

    start = model.state_dict()
    keys = [key for key in start if start[key].is_floating_point()]
    own = max(distance(peer, truth, keys) for _, peer in peers) / distance(truth, start, keys)
    for key in keys:
        slack = max(distance(peer, truth, [key]) for _, peer in peers)
        slack += (own + FLOOR) * distance(truth, start, [key])
        assert distance(trained, truth, [key]) <= MULTIPLE * slack, key
    assert all(trained[key] == truth[key] for key in start.keys() - keys)


def check_wgan(on, folder, size, side, steps, *flags, batch=2):
    model = oddly(lambda: wgan_twin.Wgan(size, 3, side))
    images = torch.rand(7 * batch, 3, side, side) * 2 - 1
    save_file({"input": images, "target": torch.zeros(len(images), dtype=torch.long)}, folder / "d")
    words = ("--size", size, "--data=d", "--batch", batch, "--steps", steps, *flags)
    record, trained = on("wgan_gp", model, *words)

    def train(twin, dtype):
        parts = (twin.critic, twin.generator)
        optimizers = [recipes.make_optimizer(part, record["config"], False) for part in parts]
        batches = itertools.cycle(images.to(dtype).split(batch))
        return torch.stack(
            [
                wgan_twin.take_step(
                    twin, batches, optimizers, lambda part, s=step: draws.SameDraws(SEED, s, part)
                )
                for step in range(steps)
            ]
        )

    names = ("loss_critic", "loss_penalty", "loss_generator")
    assert_same(record, trained, names, model, train)


@pytest.mark.parametrize("device", DEVICES)
def test_two_steps_of_the_critic_and_generator(on, tmp_path):
    check_wgan(on, tmp_path, "tiny", 16, 2, *SGD, "--lr=1e-4", batch=3)


@pytest.mark.parametrize("device", ["cpu"])
def test_each_has_an_adam_of_its_own(on, tmp_path):
    check_wgan(on, tmp_path, "tiny", 32, 2, "--lr=1e-5")


@FULL
@pytest.mark.parametrize("device", ["cpu"])
def test_a_step_of_the_full_networks(on, tmp_path):
    check_wgan(on, tmp_path, "full", 32, 1, *SGD, "--lr=1e-5")


def play_and_learn(twin, config, games, steps):
    key = draws.named(SEED, "training")
    all_games = [a3c_twin.Game(draws.bits(key, number)) for number in range(games)]
    update, numbers, by_step = recipes.make_update(twin, config, False), itertools.count(), []
    seen = set()
    for _ in range(steps):
        heads, actions, outcomes = [], [], []
        for _ in range(config["rollout"]):
            heads.append(twin(torch.stack([game.frames for game in all_games])))
            for game, row in zip(all_games, heads[-1].detach(), strict=True):
                lot = draws.unit(draws.named(key, "actions"), next(numbers))
                actions.append(int((row[:-1].double().softmax(0).cumsum(0)[:-1] <= lot).sum()))
                outcomes.append(game.move(actions[-1]))
        seen |= set(outcomes)
        rewards, ends = torch.tensor(outcomes).view(-1, games, 2).unbind(2)
        last = twin(torch.stack([game.frames for game in all_games]))[:, -1].detach()
        returns = a3c_twin.n_step_returns(rewards, ends.bool(), last).flatten()
        losses = a3c_twin.losses(
            torch.cat(heads), torch.tensor(actions), returns, config["entropy_weight"]
        )
        losses.sum().backward()
        update()
        by_step.append(losses.detach())
    assert steps < 10 or seen >= {(1, False), (0, True)}, "a brick was hit, and a ball lost"
    return torch.stack(by_step)


@pytest.mark.parametrize(
    ("device", "size", "games", "steps", "flags"),
    [
        ("cpu", "full", 6, 15, SGD),
        ("cpu", "tiny", 4, 3, ("--ranks=2", "--threads=1", "--batch=2", *SGD, "--clip=0.1")),
        ("cuda", "tiny", 1, 2, SGD),
        pytest.param("reference", "tiny", 2, 2, SGD, marks=FULL),
    ],
)
def test_the_agent_plays_and_learns_alike(on, size, games, steps, flags):
    model = oddly(lambda: a3c_twin.Agent(size))
    record, trained = on("a3c", model, "--size", size, "--batch", games, "--steps", steps, *flags)
    names = ("loss_policy", "loss_value", "loss_entropy")
    assert_same(
        record,
        trained,
        names,
        model,
        lambda twin, _: play_and_learn(twin, record["config"], games, steps),
    )


def on_canvas(image, objects, side):
    """As docs/other-models.md has it."""
    scale = min(side / image.height, side * 4 // 3 / image.width)
    width, height = round(scale * image.width), round(scale * image.height)
    pixels = to_tensor(image.resize((width, height), Image.BILINEAR))
    pixels = normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    canvas = torch.zeros(3, -(-side // 16) * 16, -(-(side * 4 // 3) // 16) * 16)
    canvas[:, :height, :width] = pixels
    kept = [each for each in objects if len(each) == 2]
    corners = torch.tensor([box for _, box in kept]).view(-1, 4) - torch.tensor([1, 1, 0, 0])
    scales = torch.tensor([width / image.width, height / image.height] * 2)
    labels = torch.tensor([1 + sorted(COLOURS).index(name) for name, _ in kept], dtype=torch.long)
    return canvas, (height, width), {"boxes": corners * scales, "labels": labels}


# Of several shapes. One has a difficult object, and one has none at all.
SCENES = {
    "a": (
        (150, 100),
        [("red", (9, 9, 70, 60)), ("green", (60, 30, 140, 95)), ("blue", (5, 70, 30, 99), 1)],
    ),
    "b": ((70, 90), [("blue", (10, 20, 55, 80))]),
    "c": ((96, 72), []),
}


def write_scenes(folder, side):
    images = {name: add_image(folder, name, *scene) for name, scene in SCENES.items()}
    return [on_canvas(images[name], objects, side) for name, (_, objects) in SCENES.items()]


def losses_of(twin, scenes, dtype, step):
    canvases, sizes, targets = zip(*scenes, strict=True)
    targets = [target | {"boxes": target["boxes"].to(dtype)} for target in targets]
    lots = draws.SameDraws(SEED, step, 0)
    return twin(torch.stack(canvases).to(dtype), sizes, targets, lots, most_objects=3)[1]


@pytest.mark.parametrize(
    ("device", "size", "steps"),
    [
        ("cpu", "tiny", 2),
        ("cuda", "tiny", 1),
        pytest.param("reference", "tiny", 1, marks=FULL),
        pytest.param("cpu", "full", 1, marks=FULL),
    ],
)
def test_the_four_losses_and_their_gradients(on, tmp_path, device, size, steps):
    side = 60 if device == "cuda" else 100
    model, scenes = oddly(lambda: Detector(size, 3)), write_scenes(tmp_path / "d", side)
    words = ("--size", size, "--data=d", "--batch=3", "--image-size", side, "--augment=none")
    record, trained = on("faster_rcnn", model, *words, "--steps", steps, *SGD)
    names = ("loss_objectness", "loss_rpn_box_reg", "loss_classifier", "loss_box_reg")

    def train(twin, dtype):
        update, by_step = recipes.make_update(twin, record["config"], False), []
        for step in range(steps):
            key = draws.bits(draws.named(SEED, "shuffle"), step)
            order = [scenes[draws.permuted(key, slot, len(scenes))] for slot in range(len(scenes))]
            by_step.append(losses_of(twin, order, dtype, step))
            by_step[-1].sum().backward()
            update()
        return torch.stack(by_step).detach()

    assert_same(record, trained, names, model, train)
    assert record["series"]["loss"][0] == pytest.approx(sum(record["series"][n][0] for n in names))


def test_flipped_boxes_follow_their_image(trainmark, tmp_path):
    model, (size, objects) = oddly(lambda: Detector("tiny", 3)), SCENES["a"]
    image = add_image(tmp_path / "d", "a", size, objects)
    mirrored = [(n, (151 - c[2], c[1], 151 - c[0], c[3]), *rest) for n, c, *rest in objects]
    scenes = [on_canvas(image, objects, 100), on_canvas(image.transpose(0), mirrored, 100)]
    save_file(model.state_dict(), tmp_path / "w")
    words = ("--size=tiny", "--data=d", "--batch=1", "--image-size=100", "--weights=w", "--lr=0")
    record = trainmark.record(
        "train", "faster_rcnn", *words, "--steps=6", "--seed", SEED, "--tune=0"
    )
    matched = [
        [
            ours
            == pytest.approx(
                float(losses_of(model, [scene], torch.float32, step).sum().detach()), rel=1e-5
            )
            for scene in scenes
        ]
        for step, ours in enumerate(record["series"]["loss"])
    ]
    assert {tuple(row) for row in matched} == {(True, False), (False, True)}


def as_voc(boxes):
    return boxes + np.array([1, 1, 0, 0])


def truth_of(objects):
    truth = {}
    for ending, length in (("", 2), ("_ignore", 3)):
        own = [each for each in objects if len(each) == length]
        truth[f"bboxes{ending}"] = np.array([each[1] for each in own], float).reshape(-1, 4)
        truth[f"labels{ending}"] = np.array([sorted(COLOURS).index(each[0]) for each in own], int)
    return truth


def test_detections_are_torchvisions_and_their_precision_is_vocs(trainmark, tmp_path):
    from mmeval import VOCMeanAP

    size, scenes = (128, 96), {}
    for number in range(15):
        objects = random_objects(number, size, number % 4)
        objects = [(*each, 1) if number % 5 == i else each for i, each in enumerate(objects)]
        scenes[f"{number:02}"] = (add_image(tmp_path / "d", f"{number:02}", size, objects), objects)
    words = ("faster_rcnn", "--size=tiny", "--data=d", "--image-size=72", "--tune=0")
    trainmark.record("train", *words, "--epochs=30", "--save=w")
    record = trainmark.record(
        "infer", *words, "--weights=w", "--steps=1", "--batch=5", "--outputs=o"
    )
    twin = Detector("tiny", 3).eval()
    twin.load_state_dict(load_file(tmp_path / "w"), strict=True)
    guesses, truths = [], []
    for rows, (image, objects) in zip(
        load_file(tmp_path / "o")["output"], scenes.values(), strict=True
    ):
        canvas, filled, _ = on_canvas(image, objects, 72)
        with torch.no_grad():
            (found,), _ = twin(canvas[None], [filled])
        rows = rows[rows[:, 4] > 0]
        assert torch.equal(rows[:, 4].long(), found["labels"])
        assert torch.allclose(rows[:, 5], found["scores"], atol=1e-4)
        assert torch.allclose(rows[:, :4], found["boxes"] * 96 / 72, atol=1e-2)
        boxes, labels, scores = rows[:, :4].numpy(), rows[:, 4].numpy() - 1, rows[:, 5].numpy()
        guesses.append({"bboxes": as_voc(boxes), "labels": labels, "scores": scores})
        truths.append(truth_of(objects))
    # mmeval's sixth level of recall is a rounding error above 0.6, so three of five would miss it.
    assert all(np.bincount(np.concatenate([truth["labels"] for truth in truths])) % 5)
    ours = value(record, "mean_average_precision")
    assert 0.1 < ours < 0.99, "it is half trained, so that mistakes of every kind are made"
    for metric, mode in (("", "area"), ("_2007", "11points")):
        outside = VOCMeanAP(num_classes=3, eval_mode=mode, use_legacy_coordinate=True, nproc=1)
        right = outside(guesses, truths)["mAP"]
        assert value(record, f"mean_average_precision{metric}") == pytest.approx(right, abs=1e-5)
    shared = trainmark.record(
        "infer", *words, "--weights=w", "--steps=1", "--ranks=2", "--threads=1"
    )
    assert value(shared, "mean_average_precision") == pytest.approx(ours, abs=1e-6)
