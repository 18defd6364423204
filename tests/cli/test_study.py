"""DNN-Train's observations, on records whose figures are chosen."""

import html
import re

from stored import store, training

MODELS = ("resnet50", "inception_v3", "seq2seq", "transformer", "deepspeech2", "a3c")
RECURRENT = ("seq2seq", "deepspeech2")


def run(model, batch, rate, busy, fp32, activations, cpu, **config):
    record = training(rate, model=model, batch=batch, suite="dnn-train", **config)
    shares = {"device_busy": busy, "ceiling_share": busy * fp32, "cpu_utilization": cpu}
    shares |= {"memory_activations": activations, "planned_memory": activations + 10}
    record["metrics"] |= {name: {"value": v, "unit": "1"} for name, v in shares.items()}
    record["metrics"]["ceiling_flop_rate"] = {"value": 100, "unit": "FLOP/s"}
    operators = [{"name": "conv", "seconds": busy, "flops": 100 * busy * fp32}]
    record["profile"] = {"step_seconds": 1, "operators": operators}
    return record


def as_in_the_study(gpu="P4000", speed=1, use=1):
    for model in MODELS:
        is_recurrent = model in RECURRENT
        for batch, rate in ((4, 10), (32, 40), (64, 70 if is_recurrent else 40)):
            busy, fp32 = (0.3, 0.2) if is_recurrent else (0.9, 0.4)
            grown = min(batch / 32, 1)
            figures = (rate * speed, busy * grown, fp32 * grown * use, batch, 0.1)
            yield from (run(model, batch, *figures, gpu=gpu) for _ in range(6))


def over_a_link(transport, efficiency):
    record = training(5, ranks=2, nodes=2) | {"transport": transport}
    record["metrics"]["scaling_efficiency"] = {"value": efficiency, "unit": "1"}
    return record


def judgements(trainmark, folder, records):
    trainmark.record("report", store(folder, records))
    page = html.unescape((folder / "report.html").read_text())
    found = re.findall(r">(holds|does not hold|cannot be told)</td>", page)[:13]
    return {word: [i + 1 for i, own in enumerate(found) if own == word] for word in set(found)}


def test_figures_like_the_studys_bear_it_out(trainmark, tmp_path):
    records = [*as_in_the_study(), *as_in_the_study("Titan", speed=2, use=0.8)]
    records += [over_a_link("infiniband", 0.9), over_a_link("tcp:eth0", 0.4)]
    found = judgements(trainmark, tmp_path / "r", records)
    assert found == {"cannot be told": [3], "holds": [1, 2, *range(4, 14)]}


def test_other_figures_do_not(trainmark, tmp_path):
    records = [over_a_link("infiniband", 0.9), over_a_link("tcp:eth0", 0.85)]
    for gpu, speed in (("slow", 1), ("fast", 1.1)):
        for model in MODELS:
            last = 7 if model in RECURRENT else 10
            for batch, rate in ((4, 12), (32, 7), (64, last)):
                figures = (rate * speed, 1, 0.8 * speed, 5, 0.9)
                records += [run(model, batch, *figures, gpu=gpu) for _ in range(6)]
    found = judgements(trainmark, tmp_path / "r", records)
    assert found == {"cannot be told": [3], "does not hold": [1, 2, *range(4, 14)]}


def test_frameworks_are_set_against_each_other(trainmark, tmp_path):
    def contest(lead_in_a3c):
        for model, lead in (("resnet50", 1.5), ("a3c", lead_in_a3c)):
            for framework, rate in (("native", 10 * lead), ("pytorch", 10)):
                yield from (
                    run(model, 4, rate, 1, 0.5, 9, 1, framework=framework) for _ in range(6)
                )

    for lead, judgement in ((0.7, "holds"), (1.4, "does not hold"), (1.001, "cannot be told")):
        assert 3 in judgements(trainmark, tmp_path / str(lead), contest(lead))[judgement]


def test_a_gain_within_the_noise_or_a_missing_run_tells_nothing(trainmark, tmp_path):
    records = [run("resnet50", batch, 10 + batch, 1, 0.8, 50 * batch, 1) for batch in (1, 2)]
    found = judgements(trainmark, tmp_path / "r", records)
    assert found["cannot be told"] == [1, 2, 3, 4, 5, 6, 7, 9, 10, 13]


def test_runs_that_shared_their_cores_tell_only_of_memory(trainmark, tmp_path):
    records = list(as_in_the_study())
    for record in records:
        del record["config"]["gpu"]
    quiet = judgements(trainmark, tmp_path / "quiet", records)
    assert quiet == {"cannot be told": [3, 4, 5, 9, 10, 13], "holds": [1, 2, 6, 7, 8, 11, 12]}
    for record in records:
        if record["config"]["batch"] == 4 and record["config"]["model"] in MODELS[:3]:
            record["metrics"]["contention"] = {"value": 0.5, "unit": "1"}
    shared = judgements(trainmark, tmp_path / "shared", records)
    assert shared == {"cannot be told": [*range(1, 11), 13], "holds": [11, 12]}


def test_a_tie_or_links_that_carried_different_work_tell_nothing(trainmark, tmp_path):
    records = [run("resnet50", 4, 10, 1, 0.8, 90, 1), run("a3c", 4, 10, 1, 0.8, 1, 1)]
    records += [over_a_link("infiniband", 0.5), over_a_link("tcp:eth0", 0.9)]
    records[-1]["config"]["accumulate"] = 8
    assert {11, 13} <= set(judgements(trainmark, tmp_path / "r", records)["cannot be told"])


def test_findings_name_the_batch_where_a_model_has_several(trainmark, tmp_path):
    records = [training(10, model="a3c", batch=batch) for batch in (8, 32)]
    for record, score in zip(records, (1.5, 2.5), strict=True):
        record["metrics"]["score"] = {"value": score, "unit": "1"}
    text = trainmark("report", store(tmp_path / "r", records)).stdout
    assert "a3c, batch 8, ended at a score of 1.50" in text
    assert "a3c, batch 32, ended at a score of 2.50" in text
