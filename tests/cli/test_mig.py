"""`mig list`, `apply` and `restore`, against NVML's double."""

import pytest

from gpu_doubles import MigCard, slices

# With a slice that is divided in two, and one that has no compute instance.
ODD = slices("1g@6") | {(9, 0, ((0, 2), (1, 0))), (14, 4, ())}
WANTED = slices("4g@0", "2g@4", "1g@6")


@pytest.fixture
def mig(gpu, tmp_path):
    def run(*words, code=0, **settings):
        outcome = gpu("mig", *words, env=run.card.environment(**settings))
        assert code is None or outcome.code == code, outcome.stderr
        return outcome

    run.card = MigCard(tmp_path, ODD)
    return run


def test_list_needs_no_privilege(mig):
    for root in (1, 0):
        first, second = mig("list", "--json", root=root, count=2).records[0]["cards"]
        assert (first["has_mig"], second["has_mig"]) == (True, False)
        starts = {slice["profile"]: slice["start"] for slice in first["layout"]["slices"]}
        assert starts == (
            {"3g.40gb": 0, "2g.20gb": 4, "1g.10gb": 6}
            if root
            else {"1c.3g.40gb": None, "2c.3g.40gb": None, "1g.10gb": None}
        )
        assert first["profiles"][0]["starts"] == list(range(7))
    assert "has no compute instance" in mig("list").stdout


def test_each_restore_undoes_one_apply(mig):
    mig("apply", "4g,2G.20gb,19")
    assert mig.card.state == WANTED
    assert "already has" in mig("apply", "1g,2g,4g").stdout
    mig("apply", "off")
    assert mig.card.state is None
    mig("apply", "7x1g", known_card=0)
    assert mig.card.state == slices(*(f"1g@{at}" for at in range(7)))
    for state in (None, WANTED, ODD):
        mig("restore")
        assert mig.card.state == state
    assert "nothing to restore" in mig("restore", code=2).stderr


def test_a_dry_run_names_the_steps_and_takes_none(mig):
    planned = mig("apply", "4g,2g,1g", "--dry-run", "--json").records[0]["steps"]
    assert "would go" in mig("apply", "7g", "--dry-run", root=0).stdout
    assert mig.card.state == ODD
    assert not (mig.card.folder / "home").exists()
    assert mig("apply", "4g,2g,1g", "--json").records[0]["steps"] == planned


@pytest.mark.parametrize(("before", "layout"), [(ODD, "4g,2g,1g"), (None, "3g,3g"), (ODD, "off")])
def test_failing_or_dying_at_each_step_in_turn_loses_no_layout(mig, before, layout):
    mig.card.set(before)
    steps = len(mig("apply", layout, "--dry-run", "--json").records[0]["steps"])
    assert steps >= 5
    for step in range(1, steps + 1):
        assert "is as it was" in mig("apply", layout, faults=f"mig-fails={step}", code=1).stderr
        assert mig.card.state == before
        mig("apply", layout, faults=f"mig-kills={step}", code=-9)
        assert "did not finish" in mig("apply", "7g", code=1).stderr
        mig("restore")
        assert mig.card.state == before
    mig("restore", code=2)


def test_a_rollback_or_a_restore_that_fails_can_be_tried_again(mig):
    assert "Going back failed too" in mig("apply", "7g", faults="mig-fails-from=5", code=1).stderr
    assert "has not finished" in mig("list").stdout
    mig("restore", faults="mig-fails=2", code=1)
    mig("restore")
    assert mig.card.state == ODD
    mig("apply", "7g", faults="mig-interrupts=3", code=130)
    assert mig.card.state == ODD


@pytest.mark.parametrize(
    ("layout", "settings", "code", "saying"),
    [
        ("7g", {"processes": 2}, 1, "in use by 2 processes"),
        ("7g", {"root": 0}, 3, "needs root"),
        ("4g,4g", {}, 2, "cannot lie side by side"),
        ("3g,3g,1g", {}, 2, "cannot lie side by side"),
        ("2x1g.10gb+me", {}, 2, "cannot lie side by side"),
        ("5g", {}, 2, "has no slice 5g"),
        ("99999999999999999999x1g", {}, 2, "so many slices"),
        ("missing.yaml", {}, 2, "neither a file nor a slice"),
        ("off", {"faults": "mig-needs-reset"}, 1, "and restart"),
    ],
)
def test_refusals_change_nothing(mig, layout, settings, code, saying):
    assert saying in mig("apply", layout, code=code, **settings).stderr
    assert mig.card.state == ODD
    mig("restore", code=2)


def test_a_file_of_mig_parted_is_read_for_this_card(mig, tmp_path):
    (tmp_path / "c.yaml").write_text("""\
version: v1
mig-configs:
  all-disabled:
    - devices: all
      mig-enabled: false
  mixed:
    - device-filter: ["0x20B010DE"]
      devices: all
      mig-enabled: false
    - devices: [1]
      mig-enabled: false
    - device-filter: "0x233010DE"
      devices: [0, 2]
      mig-enabled: true
      mig-devices: {"4g.40gb": 1, "2g.20gb": 1, "1g.10gb": 1}
  wrong:
    - devices: all
      mig-enabled: true
      mig-devices:
        1g.10gb: many
""")
    assert "one of all-disabled, mixed, wrong" in mig("apply", "c.yaml", code=2).stderr
    assert "c.yaml:20: " in mig("apply", "c.yaml", "--config=wrong", code=2).stderr
    mig("apply", "c.yaml", "--config=mixed")
    assert mig.card.state == WANTED


def test_wrong_words(trainmark):
    trainmark.refuses("mig", saying="needs an action")
    trainmark.refuses("mig", "apply", saying="needs a layout")
    trainmark.refuses("mig", "restore", "3g", saying="takes no word such as 3g")
    trainmark.refuses("mig", "apply", "3g", "--gpu=a30", saying="takes no --gpu")
    trainmark.refuses("mig", "plan", "--gpu=a100", saying="a100-40gb, a100-80gb")
