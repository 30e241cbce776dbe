"""Does a run on real-sized blocks keep to its time and memory on a small CPU?

Usage: python benchmarks/time_budget.py [MODEL ...]
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

TARGET_SECONDS = 180
TARGET_BYTES = 8e9


def run(model: str, dtype: str) -> str:
    gpuprofile = Path(sys.executable).with_name("gpuprofile")
    command = [str(gpuprofile), "run", model, "--device", "cpu", "--dtype", dtype, "-o", "json"]
    start, peaks = time.monotonic(), {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for member in (parent := psutil.Process(process.pid), *parent.children()):
                    high_water = Path(f"/proc/{member.pid}/status").read_text().split("VmHWM:")[1]
                    peaks[member.pid] = int(high_water.split()[0]) * 1024
            time.sleep(0.2)
        result = json.loads(process.communicate()[0])
    seconds, peak = time.monotonic() - start, sum(peaks.values())
    (device,) = result["devices"]
    absent = {entry["measurement"]: entry["reason"] for entry in result["skipped"]}
    training = device["training"]["sequenceLength"] if "training" in device else absent["training"]
    return (
        f"| {result['model']['name']} | {dtype} | {seconds:.0f} s ({seconds / TARGET_SECONDS:.2f}) "
        f"| {peak / 1e9:.1f} GB ({peak / TARGET_BYTES:.2f}) | {device['block']['prefill']['tokens']} | {training} |"
    )


if __name__ == "__main__":
    print("| Model | dtype | Time (of 3 min) | Peak memory (of 8 GB) | Prefill tokens | Training tokens |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in sys.argv[1:] or ["llama-3.1-8b", "qwen3-30b-a3b"]:
        for chosen in ("bfloat16", "float32"):
            print(run(name, chosen), flush=True)
