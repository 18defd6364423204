"""Small sets of sentences and clips that are easy to learn."""

import math
import random
import struct
import wave

NUMBERS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier"}


def write_translations(folder, train=48, test=7):
    """Half of the sentences have two words, and the others five."""
    generator = random.Random(1)
    folder.mkdir()
    for split, count in (("train", train), ("test", test)):
        rows = [generator.choices(list(NUMBERS), k=2 + 3 * (i % 2)) for i in range(count)]
        (folder / f"{split}.en").write_text("".join(" ".join(row) + "\n" for row in rows))
        german = (" ".join(NUMBERS[word] for word in row) + "\n" for row in rows)
        (folder / f"{split}.de").write_text("".join(german))


def write_tone(path, pitch, seconds, rate=16000, channels=1):
    samples = (
        int(9000 * math.sin(2 * math.pi * pitch * i / rate)) for i in range(int(seconds * rate))
    )
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(b"".join(struct.pack("<h", sample) * channels for sample in samples))
