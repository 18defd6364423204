"""`watch` on a PyTorch script in which delays of a known length are planted."""

import os
import subprocess
import sys

import pytest

from running import value

FULL = pytest.mark.full
DELAY = 0.04
SCRIPT = f"""
import os, sys, time, torch
from torch import nn

plant, rank = set(sys.argv[1:]), int(os.getenv("RANK", 0))

def pause(where):
    time.sleep({DELAY} * (where in plant))

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 16 * 8
    def __getitem__(self, index):
        if index % 16 == 0:
            pause("loader")
        return torch.full((3, 32, 32), index / 99), index % 10

while "busy-start" in plant and time.thread_time() < 15:
    torch.ones(999, 999).mm(torch.ones(999, 999))
torch.manual_seed(0)
torch.set_num_threads(1)
layers = (nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.Conv2d(64, 64, 3), nn.AdaptiveAvgPool2d(1))
model = nn.Sequential(*layers, nn.Flatten())
if "recompute" in plant:
    from torch.utils.checkpoint import checkpoint
    head, tail = model[:2], model[2:]
    model.forward = lambda x: checkpoint(tail, head(x), use_reentrant=True)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model, broadcast_buffers="buffers" in plant)
criterion = nn.functional.cross_entropy
if "criterion" in plant:
    class Slow(nn.CrossEntropyLoss):
        def forward(self, *given):
            pause("criterion")
            return super().forward(*given)
    criterion = Slow()
if "compile" in plant:
    model = torch.compile(model, backend="aot_eager", fullgraph=True)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(3):
    for images, labels in torch.utils.data.DataLoader(Data(), 16):
        def closure():
            optimizer.zero_grad()
            loss = criterion(model(images.to("cpu")), labels)
            loss.backward()
            return loss
        loss = optimizer.step(closure) if "closure" in plant else (closure(), optimizer.step())[0]
        pause("host")
        pause("rank" * rank)
print(float(loss.detach()))
if "error" in plant:
    model(images[:, :2])
"""
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")


@pytest.fixture
def watch(trainmark, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)

    def run(*words, code=0):
        env = {"GLOO_SOCKET_IFNAME": "lo"}
        outcome = trainmark("watch", "--", sys.executable, *words, env=env)
        assert outcome.code == code, outcome.stderr
        return outcome, trainmark.saved()[0]

    return run


@pytest.mark.alone
@pytest.mark.parametrize(
    ("plant", "verdict"),
    [
        ("loader", "input"),
        pytest.param("loader busy-start", "input", marks=FULL),
        pytest.param("host", "host", marks=FULL),
        pytest.param("host compile", "host", marks=FULL),
        pytest.param("nothing", "compute", marks=FULL),
        pytest.param("compile", "compute", marks=FULL),
        pytest.param("compile criterion", "compute", marks=FULL),
        pytest.param("closure", "compute", marks=FULL),
    ],
)
def test_a_planted_delay_is_found_and_measured(watch, plant, verdict):
    outcome, record = watch("train.py", *plant.split())
    (rank,) = record["steps_by_rank"]
    assert record["verdict"] == verdict and value(record, "steps") == 21
    for phase in ("loader", "host"):
        assert rank["phases"][phase] == pytest.approx(DELAY * (phase in plant), abs=DELAY / 5)
    forward = rank["phases"]["forward"] - DELAY * ("criterion" in plant)
    assert rank["phases"]["backward"] > forward > 5 * rank["phases"]["optimizer"]
    assert ("num_workers=2" in outcome.stderr) == (verdict == "input")


@FULL
@pytest.mark.alone
@pytest.mark.parametrize(
    ("plant", "verdict"),
    [
        ("rank", "straggler"),
        ("rank buffers", "straggler"),
        ("", "compute"),
        ("recompute", "compute"),
    ],
)
def test_a_slow_rank_under_torchrun(watch, plant, verdict):
    port = f"--master-port={20000 + os.getpid() % 10000}"
    _, record = watch(*TORCHRUN, port, "train.py", *plant.split())
    assert record["verdict"] == verdict and len(record["steps_by_rank"]) == 2
    if verdict == "straggler":
        assert record["finding"].startswith("Rank 1") and "host phase" in record["advice"]
        waited = record["steps_by_rank"][0]["phases"]["communication"]
        assert waited == pytest.approx(DELAY, abs=DELAY / 2)


@FULL
def test_results_and_tracebacks_are_the_jobs_own(watch, tmp_path):
    words = ("train.py", "error")
    alone = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)
    outcome, _ = watch(*words, code=1)
    assert outcome.stdout == alone.stdout and outcome.stderr.startswith(alone.stderr)


UNUSUAL = """
import pickle, torch
from torch import nn

model = nn.LazyLinear(2).to("cpu")
assert pickle.loads(pickle.dumps(torch.Tensor.to)) is torch.Tensor.to
whole = torch.compile(lambda x: model(x).sum(), backend="eager", fullgraph=True)
model(torch.ones(3))
optimizers = []
for count in (10, 30):
    optimizers.append(torch.optim.SGD(model.parameters(), 0.01))
    for _ in range(count):
        whole(torch.ones(3)).backward()
        optimizers[-1].step()
"""


@FULL
def test_a_lazy_module_and_a_replaced_optimizer(watch):
    assert value(watch("-c", UNUSUAL)[1], "steps") == 37
