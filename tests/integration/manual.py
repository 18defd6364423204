"""The commands that the README, the manual and `--help` show."""

import re
import shlex
import subprocess

from running import PROGRAM, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# In a sentence, these name a command and do not give one.
MENTION = re.compile(r"\.\.\.|\b[A-Z]+\b|^trainmark (rank|data scan)$")


def blocks(page, language):
    return [text for kind, text in BLOCK.findall((ROOT / page).read_text()) if kind == language]


def lines_of(text):
    return text.replace("\\\n", " ").splitlines()


def page_lines(page):
    for text in blocks(page, "sh"):
        yield from lines_of(text)
    for text in blocks(page, "console"):
        yield from (line[2:] for line in lines_of(text) if line.startswith("$ "))
    prose = BLOCK.sub("", page.read_text())
    for span in re.findall(r"`((?:trainmark |scripts/|benchmarks/run )[^`]*)`", prose):
        if not MENTION.search(span):
            yield span


def help_lines():
    def show(*words):
        return subprocess.check_output([PROGRAM, *words, "--help"], text=True)

    overview = show()
    commands = re.findall(r"^  (\w+) ", overview.split("Examples:")[0], re.MULTILINE)
    for text in (overview, *map(show, commands)):
        for line in lines_of(text.split("Examples:\n")[1].split("\n\n")[0]):
            # Without a remark in brackets, and with the first of several alternatives.
            yield re.sub(r"  \(.*\)$|\|\S+", "", line)


def commands_in(line):
    """Each as its words, without `sudo`, the program's folder or a redirection."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in (*lexer, ";"):
        if word not in ("&&", ";", "|"):
            words.append(word)
        elif words:
            words = words[words[0] == "sudo" : words.index(">") if ">" in words else None]
            yield (re.sub(r".*/(trainmark)$", r"\1", words[0]), *words[1:])
            words = []


def every_command():
    lines = [*help_lines(), *(line for page in PAGES for line in page_lines(page))]
    return sorted({command for line in lines for command in commands_in(line)})
