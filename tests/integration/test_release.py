"""The archive, the .deb and the README's commands, each on a system that has nothing of ours."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from roots import NOBODY, Root
from running import ROOT, Trainmark, parse_record

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("release")]

HOME = "/srv/my home"
TRAINING = "train resnet20 --batch 4 --steps 3 --json"


def output_of(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def last_record(output):
    return parse_record([line for line in output.splitlines() if line.startswith("{")][-1])


def statuses(results):
    assert "resnet50" in (results / "report.html").read_text()
    records = [parse_record(path.read_text()) for path in results.glob("*.json")]
    cases = [record for record in records if record["command"] == "train"]
    return {record["config"]["model"]: record["status"] for record in cases}


@pytest.fixture(scope="module")
def release():
    if not shutil.which("micromamba"):
        pytest.skip(
            "the release is built with conda-forge's packages, and micromamba was not found"
        )
    archive, deb = output_of(ROOT / "scripts" / "package").splitlines()
    return {"archive": Path(archive), "deb": Path(deb)}


@pytest.fixture(scope="module")
def unpacked(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    output_of("tar", "-xf", release["archive"], "-C", folder, "--strip-components=1")
    return folder


@pytest.fixture(scope="module")
def old_root(release, tmp_path_factory):
    """The oldest Debian on the mirrors, with the archive unpacked by an ordinary user."""
    root = Root(tmp_path_factory.mktemp("old") / "root", "bullseye")
    for file in release.values():
        shutil.copy(file, root.path("/tmp"))
    root.run(f"install -d -o nobody '{HOME}'")
    as_user(root, "tar -xf /tmp/trainmark-*.tar.gz; mv trainmark-* 'moved here'")
    yield root
    shutil.rmtree(root.folder)


def as_user(root, script, **options):
    start = f"cd '{HOME}'; PATH=\"$PWD/moved here/bin:$PATH\""
    return root.run(f"{start}; {script}", user=NOBODY, **options)


def test_each_bundled_library_has_its_licence_and_none_is_nvidias(unpacked):
    licences = unpacked / "share/doc/trainmark/licences"
    index = (licences / "INDEX").read_text()
    packages = dict(re.findall(r"^(\S+): (\S+)", index, re.M))
    assert set(packages) == {path.name for path in (unpacked / "lib/trainmark").iterdir()}
    assert "libdnnl.so.3" in packages
    for library, package in packages.items():
        assert not re.match("lib(cu|nv|nccl)", library)
        assert any(path.stat().st_size > 100 for path in (licences / package).rglob("*"))
    under_the_lgpl = re.findall(r"^\S+: (\S+) .*LGPL", index, re.M)
    assert "libsndfile" in under_the_lgpl
    for package in under_the_lgpl:
        assert any("sha256" in path.read_text() for path in (licences / package).glob("*/*.yaml"))


def test_nothing_names_the_machine_that_built_it(unpacked):
    for path in [unpacked / "bin/trainmark", *(unpacked / "lib/trainmark").iterdir()]:
        content = path.read_bytes()
        assert bytes(ROOT) not in content, path
        assert b"/trainmark/package-" not in content, path


def test_it_trains_on_glibc_2_28_itself(unpacked, tmp_path):
    cache = (ROOT / "build/package/CMakeCache.txt").read_text()
    prefix = Path(re.search("^CMAKE_PREFIX_PATH:.*?=(.*)", cache, re.M)[1])
    glibc = prefix / "x86_64-conda-linux-gnu/sysroot/lib64"
    assert (glibc / "libc-2.28.so").exists()
    # The program starts itself again, so it must name the old loader itself.
    program = unpacked / "bin/on-old-glibc"
    loader = ("--set-interpreter", glibc / "ld-linux-x86-64.so.2")
    output_of(prefix / "bin/patchelf", *loader, "--output", program, unpacked / "bin/trainmark")
    program.chmod(0o755)
    old = Trainmark(tmp_path, program, env={"LD_LIBRARY_PATH": str(glibc), "LD_BIND_NOW": "1"})
    assert f"{glibc}/libc.so.6" in old(env={"LD_TRACE_LOADED_OBJECTS": "1"}).stdout
    record = old.record(*TRAINING.split()[:-1])
    assert record["status"] == "ok"
    assert record["system"]["libraries"]["onednn"].startswith("3.")


def test_the_archive_has_the_cuda_back_end(unpacked, tmp_path):
    outcome = Trainmark(tmp_path, unpacked / "bin/trainmark")("train", "convnet", "--device=cuda")
    assert outcome.code == 3
    assert "built without CUDA" not in outcome.stderr
    assert b"cudnnBackendExecute" in (unpacked / "bin/trainmark").read_bytes()


@pytest.mark.alone
def test_the_archive_runs_the_quick_suite_on_an_old_system(old_root):
    assert "fashion-mnist is not installed" in as_user(old_root, "trainmark run quick")
    assert statuses(old_root.path(f"{HOME}/trainmark-results")) == {
        "squeezenet1_1": "ok",
        "resnet50": "ok",
        "convnet": "unsupported",
    }


def test_the_deb_installs_runs_and_leaves_nothing(old_root):
    def listing():
        return sorted(output_of("find", old_root.path("/usr"), old_root.path("/etc")).splitlines())

    before = listing()
    old_root.run("dpkg --install /tmp/trainmark_*.deb")
    output = old_root.run(f"cd /tmp; trainmark {TRAINING} --out from-deb", user=NOBODY)
    assert last_record(output)["status"] == "ok"
    old_root.path("/usr/lib/trainmark/trainmark-mpi.so").write_text("as if built by the site")
    old_root.run("dpkg --remove trainmark")
    assert listing() == before


@pytest.mark.alone
@pytest.mark.parametrize(
    ("library", "packages", "mpicc"),
    [
        ("Open MPI", "libopenmpi-dev openmpi-bin", "mpicc.openmpi"),
        ("MPICH", "libmpich-dev mpich", "mpicc.mpich"),
    ],
)
def test_one_command_builds_the_module_for_a_sites_mpi(old_root, library, packages, mpicc):
    old_root.path(f"{HOME}/moved here/lib/trainmark/trainmark-mpi.so").unlink(missing_ok=True)
    training = f"trainmark {TRAINING} --ranks 2 --out ranks"
    assert "trainmark-build-mpi" in as_user(old_root, training, code=3)
    old_root.install("gcc", "libc6-dev", packages)
    record = last_record(as_user(old_root, f"MPICC={mpicc} trainmark-build-mpi; {training}"))
    assert (record["status"], record["config"]["ranks"]) == ("ok", 2)
    assert library in str(record)


@pytest.fixture(scope="module")
def fresh_root(tmp_path_factory):
    """A clone of the last commit, with no test data beside it."""
    root = Root(tmp_path_factory.mktemp("fresh") / "root", "bookworm")
    output_of("git", "clone", "-q", ROOT.as_uri(), root.path("/srv/trainmark"))
    yield root
    shutil.rmtree(root.folder)


def readme_command(index):
    block = (ROOT / "README.md").read_text().split("```sh\n")[1]
    return f"cd /srv/trainmark; {shlex.join(shlex.split(block.splitlines()[index], comments=True))}"


@pytest.mark.alone
def test_the_readmes_first_command_in_a_fresh_root(fresh_root):
    fresh_root.run(readme_command(0), online=True)
    assert statuses(fresh_root.path("/srv/trainmark/trainmark-results")) == dict.fromkeys(
        ["squeezenet1_1", "resnet50", "convnet"], "ok"
    )
    fresh_root.run("cd /srv/trainmark; cmake --install build; mv build elsewhere")
    output = fresh_root.run(f"cd /tmp; /usr/local/bin/trainmark {TRAINING} --ranks 2", user=NOBODY)
    assert last_record(output)["status"] == "ok"
    fresh_root.run("cd /srv/trainmark; mv elsewhere build; xargs rm <build/install_manifest.txt")
    assert not [path for path in fresh_root.path("/usr/local").rglob("*") if path.is_file()]


@pytest.mark.alone
def test_the_readmes_second_command_in_a_fresh_root(fresh_root):
    output = fresh_root.run(readme_command(1), online=True)
    assert len(re.findall(r"^\d+ passed", output, re.M)) == 2
