"""`mig plan`, against nvidia-smi's own tables and the figures of the MIGPerf study."""

import re

import pytest

from gpu_doubles import MigCard
from stored import store, training

# ResNet-50 on an A100-80GB in images/s, from MIGPerf (MLSysOps/MIGProfiler). None is a failed run.
INFERENCE = {
    "1g.10gb": {1: 127.18, 2: 179.68, 4: 243.48, 8: 287.87, 256: 420.32},
    "2g.20gb": {1: 170.99, 2: 305.03, 4: 477.48, 8: 569.41, 256: 839.61},
    "3g.40gb": {1: 190.98, 2: 339.66, 4: 620.14, 8: 906.45, 256: 1478.97},
    "7g.80gb": {1: 191.81, 2: 367.44, 4: 701.88, 8: 1310.48, 256: 3070.00},
}
TRAINING = {
    "1g.10gb": {32: 123.14, 64: 131.82, 128: None, 256: None},
    "2g.20gb": {32: 239.52, 64: 258.99, 128: 268.34, 256: None},
    "3g.40gb": {32: 396.70, 64: 434.02, 128: 454.98, 256: 466.11},
    "7g.80gb": {32: 722.21, 64: 805.98, 128: 871.10, 256: 899.35},
}
TRAINING_MIB = {32: 5068, 64: 8233, 128: 14695, 256: 28102}
A100 = "NVIDIA A100-SXM4-80GB"


def run_of(command, gpu, batch, throughput, mebibytes=None):
    record = training(throughput or 1, model="resnet50", batch=batch, gpu=gpu, image_size=224)
    record["command"] = command
    record["metrics"]["peak_memory"] = {"value": (mebibytes or 0) * 2**20, "unit": "B"}
    if not mebibytes:
        del record["metrics"]["peak_memory"]
    if throughput is None:
        record |= {"status": "failed", "message": "the run failed"}
    return record


@pytest.fixture
def plan(trainmark, tmp_path):
    records = [
        run_of(
            command,
            f"{A100} MIG {name}",
            batch,
            rate,
            TRAINING_MIB[batch] if table is TRAINING and name == "7g.80gb" else None,
        )
        for command, table in (("infer", INFERENCE), ("train", TRAINING))
        for name, row in table.items()
        for batch, rate in row.items()
    ]
    # Another card's slice of the same name must not count.
    store(
        tmp_path / "study", [*records, run_of("infer", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", 1, 1)]
    )

    def run(*words, tenants=None, code=0):
        if tenants:
            (tmp_path / "t.yaml").write_text(tenants)
        file = ["--tenants=t.yaml"] if tenants else ["resnet50"]
        return trainmark.record(
            "mig", "plan", "--gpu=a100-80gb", "--from=study", *file, *words, code=code
        )

    return run


def test_profiles_and_placements_are_those_of_a_real_h100(trainmark, shared_data):
    logs = shared_data / "tool-logs"
    rows = re.findall(
        r"MIG (\S+) +(\d+) +\d+/(\d+) +([\d.]+) +No +(\d+)",
        (logs / "nvidia-smi-mig-lgip-h100.txt").read_text(),
    )
    places = re.findall(
        r"ID +(\d+) Placements? ?: \{(.*)\}:(\d)",
        (logs / "nvidia-smi-mig-lgipp-h100.txt").read_text(),
    )
    profiles = trainmark.record("mig", "list", "--gpu=h100-80gb")["profiles"]
    assert len(rows) == 7
    assert rows == [
        (
            p["name"],
            str(p["id"]),
            str(p["most"]),
            f"{p['memory'] / 2**30:.2f}",
            str(p["multiprocessors"]),
        )
        for p in profiles
    ]
    assert places == [
        (str(p["id"]), ",".join(map(str, p["starts"])), str(p["span"])) for p in profiles
    ]


@pytest.mark.parametrize("kind", ["a30", "a100-40gb", "h200"])
def test_the_layouts_are_all_that_no_slice_can_be_added_to(trainmark, kind):
    record = trainmark.record("mig", "plan", f"--gpu={kind}")
    spots = [
        (profile["name"], frozenset(range(start, start + profile["span"])))
        for profile in record["profiles"]
        for start in profile["starts"]
        if "+" not in profile["name"]
    ]
    packings = {((), frozenset())}
    for name, units in spots:
        packings |= {
            (tuple(sorted((*names, name))), taken | units)
            for names, taken in packings
            if not taken & units
        }
    sets = {names for names, _ in packings}
    full = {
        names
        for names in sets
        if not any(tuple(sorted((*names, name))) in sets for name, _ in spots)
    }
    found = [layout["slices"] for layout in record["legal_layouts"]]
    assert sorted(
        tuple(sorted(slice["profile"] for slice in layout)) for layout in found
    ) == sorted(full)
    for layout in found:
        placed = [
            (s["profile"], frozenset(range(s["start"], s["start"] + s["span"]))) for s in layout
        ]
        assert set(placed) <= set(spots)
        assert len(set().union(*(units for _, units in placed))) == sum(s["span"] for s in layout)


def test_small_batches_get_seven_small_slices_and_large_ones_do_not(plan, gpu, tmp_path):
    record = plan("--batch=1")
    (tenant,) = record["layout"]["tenants"]
    assert (record["origin"], record["layout"]["name"]) == ("predicted", "7x1g.10gb")
    assert (tenant["capacity"], tenant["origin"]) == (pytest.approx(7 * 127.18), "predicted")
    assert "1g.10gb" not in plan("--batch=256")["layout"]["name"].split(",")[0]
    card = MigCard(tmp_path, None)
    gpu.record("mig", "apply", record["mig_parted"], env=card.environment())
    assert len(card.state) == 7


@pytest.mark.parametrize(
    ("batch", "too_small"), [(64, []), (100, ["1g.10"]), (128, ["1g.10"]), (256, ["1g", "2g"])]
)
def test_no_slice_is_too_small_for_a_training(plan, batch, too_small):
    record = plan(
        tenants=f"- {{train: resnet50, batch: {batch}}}\n- {{infer: resnet50, rate: 500}}\n"
    )
    for layout in record["plan"]:
        slices = layout["tenants"][0]["slices"]
        assert not re.search("[x,]", slices)
        assert not any(slices.startswith(name) for name in too_small)
    crowded = plan("--task=train", f"--batch={batch}", "--tenants=7", code=1 if too_small else 0)
    served = sum(tenant["met"] for tenant in crowded["layout"]["tenants"])
    assert served == {64: 7, 256: 2}.get(batch, 4)


def test_every_estimate_is_labelled(plan):
    def tenant(*words):
        return plan("--task=train", *words)["layout"]["tenants"][0]

    exact = tenant("--batch=64", "--slice=2g")
    assert (exact["capacity"], exact["origin"], exact["basis"]) == (
        pytest.approx(258.99),
        "measured",
        "measured",
    )
    between = tenant("--batch=48", "--slice=2g")
    assert between["capacity"] == pytest.approx(48 / ((32 / 239.52 + 64 / 258.99) / 2))
    assert (between["origin"], between["basis"]) == ("predicted", "measured at other batches")
    scaled = tenant("--batch=64", "--slice=4g")
    assert 434.02 <= round(scaled["capacity"], 2) <= 805.98 * 4 / 7
    assert (scaled["origin"], scaled["basis"][:11]) == ("predicted", "scaled from")


def test_the_simulated_tail_is_that_of_queueing_theory(plan):
    # In M/D/1, (1 - u) * exp(u) of all wait one service time at most. That is 0.99 at u = 0.1349.
    service = 1 / 191.81
    record = plan("--slice=7g", "--rate=1", "--max-batch=1", f"--p99={2 * service}")
    (tenant,) = record["layout"]["tenants"]
    assert tenant["capacity"] * service == pytest.approx(0.1349, rel=0.08)
    assert "simulated tail" in tenant["basis"]


@pytest.mark.parametrize(
    ("words", "nearest", "reason"),
    [
        (("--rate=5000", "--max-batch=1"), "7x1g.10gb", "gets 890 of the 5000"),
        (("--rate=10", "--p99=2ms"), "empty", "one request alone takes 5.21 ms"),
        (("--task=train", "--batch=1024"), "empty", "needs about"),
        (("--batch=1", "--memory=100GiB"), "empty", "asks for 100 GiB"),
    ],
)
def test_demands_that_nothing_meets_get_the_nearest_layout_and_the_reason(
    plan, words, nearest, reason
):
    record = plan(*words, code=1)
    assert (record["layout"]["name"], record["layout"]["met"]) == (nearest, False)
    assert reason in record["message"]


def test_the_report_draws_the_plan_as_a_prediction(plan, trainmark, tmp_path):
    plan(tenants="- {infer: resnet50, name: <web>, batch: 1}\n")
    outcome = trainmark("report")
    assert "the best layout is 7x1g.10gb" in outcome.stdout
    assert "passed over" not in outcome.stdout + outcome.stderr
    page = (tmp_path / "trainmark-results" / "report.html").read_text()
    assert page.count('stroke-dasharray="6 3"') == 7
    assert "<web>" not in page


def test_records_of_share_and_of_a_whole_gpu_count_and_none_is_an_error(gpu, tmp_path):
    words = ("convnet", "--image-size=8", "--batch=2")
    gpu.refuses("mig", "plan", *words, "--gpu=h100", saying="trainmark share convnet --task infer")
    environment = MigCard(tmp_path, None).environment()
    shared = gpu.record(
        "share", *words, "--tenants=1", "--duration=0.1", "--tune=0", env=environment
    )
    (tenant,) = gpu.record("mig", "plan", *words, "--slice=7g", env=environment)["layout"][
        "tenants"
    ]
    assert tenant["basis"] == "scaled from the whole GPU"
    assert tenant["capacity"] < shared["metrics"]["throughput"]["value"]


def test_a_measured_peak_or_tail_outweighs_what_is_hoped(plan, tmp_path):
    hopeful = plan("--task=train", "--batch=256", "--memory=5GB", "--tenants=7", code=1)
    assert sum(tenant["met"] for tenant in hopeful["layout"]["tenants"]) == 2
    words = ("--batch=1", "--p99=10ms", "--slice=1g")
    assert "no p99" in plan(*words)["layout"]["tenants"][0]["basis"]
    uneven = run_of("infer", f"{A100} MIG 1g.10gb", 1, 127.18)
    uneven["metrics"]["latency_p99"] = {"value": 0.08, "unit": "s"}
    store(tmp_path / "study", [uneven])
    assert "one batch in 100 takes 80.0 ms" in plan(*words, code=1)["message"]


def test_only_like_runs_count_as_measured(plan, tmp_path):
    def add(profile, rate, config=None, **fields):
        record = run_of("train", f"{A100} MIG {profile}", 16, rate, 3000 if rate else None) | fields
        record["config"] |= config or {}
        store(tmp_path / "study", [record])

    def tenant(profile, code=0):
        return plan("--task=train", "--batch=16", f"--slice={profile}", code=code)["layout"][
            "tenants"
        ][0]

    add("2g.20gb", 200)
    add("2g.20gb", 20, {"data": "imagenet"})
    assert (tenant("2g")["capacity"], tenant("2g")["origin"]) == (pytest.approx(200), "measured")
    add("2g.20gb", 100)
    assert (tenant("2g")["basis"], tenant("2g")["origin"]) == (
        "measured, in runs 2.0x apart",
        "predicted",
    )


def test_a_failure_rules_a_slice_out_only_if_memory_ran_out(plan, tmp_path):
    failed = run_of("train", f"{A100} MIG 2g.20gb", 100, None)
    words = ("--task=train", "--batch=100", "--slice=1g.20gb")
    store(tmp_path / "other", [run_of("train", f"{A100} MIG 7g.80gb", 100, 800, 9000), failed])
    plan(*words, "--from=other")
    store(
        tmp_path / "other",
        [run_of("train", f"{A100} MIG 2g.20gb", 100, None) | {"message": "out of memory"}],
    )
    assert "ran out of memory" in plan(*words, "--from=other", code=1)["message"]


def test_a_plan_for_one_card_leaves_the_others_and_warns_of_no_headroom(plan, tmp_path):
    record = plan("--rate=880", "--max-batch=1", "--device=cuda:1")
    assert "devices: [1]" in (tmp_path / record["mig_parted"]).read_text()
    assert "busy 99%" in record["warnings"][0]
