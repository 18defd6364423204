"""What `cmake --install` lays out, read by the programs that it is meant for."""

import os
import re
import subprocess

import pytest

from running import PROGRAM, Trainmark

pytestmark = pytest.mark.xdist_group("install")

# Each takes the script's path and a command line, and prints what its last word may become.
BASH = """
source "$1"; compopt() { :; }
read -ra COMP_WORDS <<<"$2"; [[ $2 != *' ' ]] || COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_trainmark trainmark "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; printf '%s\n' "${COMPREPLY[@]}"
"""
FISH = "source $argv[1]; complete -C $argv[2] | cut -f1"
# zsh completes only at a terminal. There, compadd is made to note what matches.
ZSH = r"""
zmodload zsh/zpty
cat >~/.zshrc <<END
fpath=(${(q)1:h} \$fpath); autoload compinit; compinit -uD
compadd() {
    local -a found
    [[ \${@[1,(i)(-|--)]} == *-[OAD]\ * ]] || builtin compadd -O found "\$@"
    print -l -- \$found >>found; builtin compadd "\$@"
}
leave() { exit }; zle -N leave; bindkey '^X' leave
END
zpty shell zsh -di
zpty -wn shell "$2"$'\t\C-x'
while zpty -r shell >/dev/null; do :; done
cat found
"""
SHELLS = {
    "bash": (["bash", "-c", BASH, "bash"], "bash-completion/completions/trainmark"),
    "fish": (["fish", "--no-config", "-c", FISH], "fish/vendor_completions.d/trainmark.fish"),
    "zsh": (["zsh", "-fc", ZSH, "zsh"], "zsh/site-functions/_trainmark"),
}


def output_of(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def flags_in_help(command):
    return re.findall(r"^  (--[\w-]+)", output_of(PROGRAM, command, "--help"), re.M)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "with a space"
    output_of("cmake", "--install", PROGRAM.parent, "--prefix", folder)
    return folder


def test_the_installed_pages_link_only_to_what_is_installed(prefix):
    pages = list((prefix / "share/doc/trainmark").rglob("*.md"))
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"]\((?!http)([^)#]+)", page.read_text())
    ]
    assert len(links) > len(pages) > 20
    assert [link for link in links if not link.exists()] == []


def test_the_manual_page_has_every_command_with_its_flags(prefix):
    path = prefix / "share/man/man1/trainmark.1"
    output_of("mandoc", "-Tlint", "-Werror", path)
    text = re.sub(".\b", "", output_of("mandoc", "-Tascii", path))
    parts = re.split(r"^   trainmark (\w+) .*", text, flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    overview = output_of(PROGRAM, "--help").split("Commands:\n")[1].split("\n\n")[0]
    assert list(sections) == re.findall(r"^  (\w+)", overview, re.M)
    for command, section in sections.items():
        assert re.findall(r"^\n {7}(--[\w-]+)", section, re.M) == flags_in_help(command)
    assert "batch.safetensors \\\n" in sections["train"]


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(prefix, tmp_path, shell):
    def offered(line):
        words, script = SHELLS[shell]
        (tmp_path / "found").unlink(missing_ok=True)
        env = os.environ | {"HOME": str(tmp_path), "TERM": "vt100"}
        path = prefix / "share" / script
        return set(output_of(*words, path, f"trainmark {line}", cwd=tmp_path, env=env).split())

    assert offered("pr") >= {"probe", "predict"}
    assert offered("train resnet1") == {"resnet18", "resnet101", "resnet152"}
    assert offered("run qui") == {"quick"}
    assert offered("train gpt2 --precision ") == {"fp32", "tf32", "bf16", "fp16"}
    (tmp_path / "my-results").mkdir()
    if shell != "bash":  # which leaves files to readline
        assert {name.rstrip("/") for name in offered("list --out my-")} == {"my-results"}
    assert offered("compare --") == {"--help", *flags_in_help("compare")}


def test_the_installed_program_finds_the_module_that_a_site_builds(prefix, tmp_path):
    installed = Trainmark(tmp_path, prefix / "bin/trainmark")
    module, build = prefix / "lib/trainmark/trainmark-mpi.so", prefix / "bin/trainmark-build-mpi"
    assert installed("system", "--require=mpi").code == 0
    module.unlink()
    assert installed("system", "--require=mpi").code == 3

    assert subprocess.run([build], env=os.environ | {"MPICC": "no-such-mpicc"}).returncode == 3
    assert subprocess.run([build], env=os.environ | {"MPICC": "false"}).returncode == 1
    assert not list(module.parent.iterdir())
    output_of(build, env=os.environ | {"MPICC": "mpicc.mpich"})
    assert installed("system", "--require=mpi").code == 0
    assert "libmpich" in output_of("ldd", module)
