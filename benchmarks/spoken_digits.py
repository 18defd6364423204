"""Lists for the Free Spoken Digit Dataset, whose clips are named DIGIT_SPEAKER_TAKE.wav."""

from pathlib import Path

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FIRST_TRAINING_TAKE = 5


def write_lists(recordings: Path, folder: Path) -> Path:
    rows: dict[str, list[str]] = {"train": [], "test": []}
    for clip in sorted(recordings.resolve().glob("*.wav")):
        digit, _, take = clip.stem.split("_")
        split = "train" if int(take) >= FIRST_TRAINING_TAKE else "test"
        rows[split].append(f"{clip}\t{DIGITS[int(digit)]}\n")
    for split, lines in rows.items():
        (folder / f"{split}.tsv").write_text("".join(lines))
    return folder
