"""A short, made-up log in each format that `import` reads."""

import json


def mllog(time, key, value=None, **metadata):
    event = {"time_ms": 1000 * time, "key": key, "value": value, "metadata": metadata}
    return f":::MLLOG {json.dumps(event)}\n"


def event(name, category, start, length):
    return {"ph": "X", "name": name, "cat": category, "pid": 0, "ts": start, "dur": length}


FACTS = {"submission_benchmark": "resnet", "global_batch_size": 8, "d_batch_size": 4}
FIO_JOB = {
    "jobname": "a",
    "groupid": 0,
    "error": 0,
    "job options": {"rw": "randread", "numjobs": "2", "direct": "1"},
    "read": {"bw_bytes": 9000, "iops": 2.5},
    "write": {"bw": 4},
}
FIO = {"fio version": "fio-3", "timestamp": 9, "global options": {"bs": "1m"}}
TRACED = [
    event("ProfilerStep#1", "user_annotation", 0, 50),
    event("ProfilerStep#2", "user_annotation", 50, 52),
    event("enumerate(DataLoader)", "user_annotation", 1, 20),
    event("aten::mm", "cpu_op", 22, 5),
    event("gemm", "kernel", 25, 10),
    event("ncclSum", "kernel", 30, 10),
    event("Memcpy HtoD", "gpu_memcpy", 40, 3),
]
EDGES = [("B", "NEGOTIATE_ALLREDUCE"), ("E", ""), ("B", "ALLREDUCE"), ("E", "")]

# In GB/s. Three GPUs, of which the last has a narrow link.
COPIES = {
    "host_to_device_memcpy_ce": [[26.0, 26.5, 13.25]],
    "device_to_host_memcpy_ce": [[24.0, 24.0, 24.5]],
    "host_to_device_bidirectional_memcpy_ce": [[18.0, 19.0, 9.0]],
    "device_to_host_bidirectional_memcpy_ce": [[20.0, 20.5, 10.0]],
    "device_to_device_memcpy_write_ce": [[None, 276, 270], [275, None, 274], [272, 277, None]],
    "host_to_all_memcpy_ce": [[20.0, 21.0, 11.5]],
    "host_to_device_memcpy_sm": [[1.0, 2.0, 3.0]],
}
CARDS = [f"{n}: Some GPU (00000000:{n + 7:02x}:00)" for n in range(3)]


def nvbandwidth_text():
    text = "nvbandwidth Version: v0.8\nBuilt from Git version: v0.8\n\n"
    text += "CUDA Runtime Version: 12040\nCUDA Driver Version: 12040\nDriver Version: 550.54\n\n"
    text += "node7\n" + "".join(f"Device {card}\n" for card in CARDS) + "\n"
    for name, rows in COPIES.items():
        text += f"Running {name}.\nmemcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)\n"
        text += "  " + "".join(f"{column:10}" for column in range(3)) + "\n"
        for number, row in enumerate(rows):
            cells = (f"{cell:10.2f}" if cell else "       N/A" for cell in row)
            text += f"{number:2}{''.join(cells)}\n"
        text += f"\nSUM {name} {sum(cell or 0 for row in rows for cell in row):.2f}\n\n"
    return text + "Waived: \n"


def nvbandwidth_json(**more):
    tests = [
        {
            "name": name,
            "status": "Passed",
            "bandwidth_matrix": [[f"{cell:g}" if cell else "N/A" for cell in row] for row in rows],
        }
        for name, rows in COPIES.items()
    ]
    run = {
        "Driver Version": "550.54",
        "GPU Device list": [f"{card}: (node7)" for card in CARDS],
        "testcases": [*tests, {"name": "all_to_host_memcpy_ce", "status": "Waived"}],
    }
    return json.dumps({"nvbandwidth": run | more}, indent="\t", separators=(",", " : ")) + "\n"


LOGS = {
    "nccl-tests": """# Collective test starting: all_reduce_perf
# nThread 1 nGpus 1 minBytes 8 maxBytes 1024
#  Rank  0 Group  0 Pid 1 on a device  0 [0x07] Some GPU
#  Rank  1 Group  0 Pid 2 on b device  0 [0x07] Some GPU
NCCL INFO Using network IB
# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
     8     2 float  sum   -1 10.0  0.01  0.01      0 10.0  0.01  0.01      0
  1024   256 float  sum   -1 12.0  0.09  0.09      0 12.0  0.09  0.09      0
# Out of bounds values : 0 OK
""",
    "horovod": """\x1b[1mModel: resnet50\x1b[0m\r
Batch size: 32
Number of GPUs: 2
Iter #0: 100.5 img/sec per GPU
Iter #1: 101.5 img/sec per GPU
Total img/sec on 2 GPU(s): 202.0 +-1.0
RuntimeError: late
""",
    "tf_cnn_benchmarks": """device: 0, name: Some GPU, pci bus id: 0
Model:       inception3
Dataset:     imagenet (synthetic)
Mode:        training
SingleSess:  False
Batch size:  64 global
             32 per device
Devices:     ['/gpu:0']
Variables:   horovod
10\timages/sec: 400.5 +/- 0.5 (jitter = 0.5)\t7.5
total images/sec: 800.00
""",
    "mllog": "".join(mllog(0, *fact) for fact in (FACTS | {"train_samples": 80}).items())
    + mllog(1, "run_start")
    + "".join(
        mllog(2 * n, "epoch_start", epoch_num=n) + mllog(2 * n + 1, "epoch_stop", epoch_num=n)
        for n in range(1, 5)
    )
    + mllog(10, "eval_accuracy", 0.8)
    + mllog(11, "run_stop", status="success"),
    "migperf": "model_name,batch_size,latency,throughput,fb_used_mean,gract_mean,mig_profile\n"
    "resnet50,2,10,200,900,0.5,1g.10gb\nresnet50,4,16,250,950,0.6,1g.10gb\n",
    "fio": json.dumps(FIO | {"jobs": [FIO_JOB, FIO_JOB]}) + "\n",
    "nvbandwidth": nvbandwidth_text(),
    "nvbandwidth-json": nvbandwidth_json(),
    "trace": json.dumps(
        {
            "deviceProperties": [{"name": "Some GPU"}],
            "distributedInfo": {"world_size": 2},
            "traceEvents": TRACED,
        }
    ),
    "timeline": json.dumps(
        [
            {"ph": phase, "name": name, "pid": 1, "ts": 5 * i}
            for i, (phase, name) in enumerate(EDGES)
        ]
    ),
}
