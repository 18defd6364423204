"""The tiny models of text and speech learn as well as their twins. Exits 1 if one does not.

--data names a folder with tinyshakespeare/input.txt, multi30k/ and fsdd/recordings/.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import describe_machine, metric, spread, trainmark, tuned_pytorch
from spoken_digits import write_lists

LIMIT_SECONDS = 15 * 60

# The data, the epochs, the measure, and how far behind the twin's mean ours may be.
CASES = {
    "gpt2": ("tinyshakespeare/input.txt", 2, "perplexity", 0.2),
    "transformer": ("multi30k", 2, "bleu", 1.5),
    "seq2seq": ("multi30k", 4, "bleu", 1.5),
    "deepspeech2": ("fsdd", 30, "character_error_rate", 0.05),
}


def compare(model: str, data: Path, rounds: int) -> bool:
    _, epochs, measure, allowance = CASES[model]
    ours, peers, seconds = [], [], []
    for seed in range(rounds):
        start = time.perf_counter()
        words = ("--size=tiny", "--data", data, "--epochs", epochs, "--seed", seed)
        record = trainmark("train", model, *words)
        seconds.append(time.perf_counter() - start)
        ours.append(metric(record, measure))
        peers.append(tuned_pytorch("learning", record["config"]))
    theirs, trivial = [peer["quality"] for peer in peers], peers[0]["trivial"]
    print(
        f"| {model} | {epochs} | {measure} | {spread(ours)} | {spread(theirs)} | {trivial:.2f} "
        f"| {max(seconds):.0f} / {max(peer['seconds'] for peer in peers):.0f} |",
        flush=True,
    )
    own, twin = statistics.mean(ours), statistics.mean(theirs)
    behind, gain = (twin - own, own / trivial) if measure == "bleu" else (own - twin, trivial / own)
    return bool(behind <= allowance and gain >= 2 and max(seconds) <= LIMIT_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", default=",".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(describe_machine())
    print("| Model | Epochs | Measure | trainmark | PyTorch | Trivial | Seconds |")
    print("|---|---|---|---|---|---|---|")
    missed = []
    for model in arguments.models.split(","):
        with tempfile.TemporaryDirectory() as lists:
            data = arguments.data.resolve() / CASES[model][0]
            if model == "deepspeech2":
                data = write_lists(data / "recordings", Path(lists))
            missed += [] if compare(model, data, arguments.rounds) else [model]
    if missed:
        sys.exit(f"Missed a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
