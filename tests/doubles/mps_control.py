"""Stands in for nvidia-cuda-mps-control. The driver's double leaves a file for each client."""

import os
import sys
import time
from pathlib import Path

folder = Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"])
control = folder / "control"
faults = os.environ.get("GPU_DOUBLE_FAULTS", "")

if sys.argv[1:] == ["-f"]:
    if "mps-refuses" in faults:
        sys.exit("An instance of this daemon is already running")
    Path(os.environ["GPU_DOUBLE_MPS_LOG"]).write_text(f"{os.getpid()} {folder}")
    control.write_text(str(os.getpid()))
    while control.exists() or "mps-ignores-quit" in faults:
        time.sleep(0.02)
    sys.exit()

if not control.exists():
    sys.exit("Cannot find MPS control daemon process")
clients = [path.name.removeprefix("client-") for path in folder.glob("client-*")]
for line in sys.stdin:
    if line == "quit\n":
        control.unlink()
    elif line == "get_server_list\n":
        print(control.read_text() if clients else "")
    elif line == f"get_client_list {control.read_text()}\n":
        print(*clients, sep="\n")
    else:
        sys.exit(f"test double: MPS has no command {line}")
