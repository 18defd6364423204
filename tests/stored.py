"""Makes stored records with chosen figures, from the shape of a real one."""

import copy
import json
import uuid

from running import ROOT

TEMPLATE = json.loads((ROOT / "tests" / "fixtures" / "record-v1.json").read_text())


def training(throughput, *, width=0.005, host="node1", label="", origin="measured", **config):
    record = copy.deepcopy(TEMPLATE)
    record["config"] |= config
    record["origin"] = origin
    record["run"] |= {"id": uuid.uuid4().hex, "label": label}
    record["system"]["host"] = host
    record["warnings"] = []
    record["metrics"]["throughput"] |= {
        "value": throughput,
        "low": throughput * (1 - width),
        "high": throughput * (1 + width),
    }
    record["metrics"]["ceiling_share"] = {"value": 0.5, "unit": "1"}
    return record


def store(folder, records):
    folder.mkdir(exist_ok=True)
    for record in records:
        (folder / f"{record['run']['id']}.json").write_text(json.dumps(record))
    return folder
