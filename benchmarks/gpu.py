"""Does the default profile keep to its targets on this machine's GPUs? Skips where there are none.

Usage: python -m benchmarks.gpu

`make check-gpu` judges the same targets, within a time limit and beside the tests.
"""

import json
import subprocess
import sys
import time

from dev.check_gpu import targets
from dev.check_gpu.check import BOTH_BATCH_SIZES, profile_command

REPEATS = 2


def run(*flags: str) -> targets.Json:
    done = subprocess.run(profile_command("cuda", "--device=cuda", *flags), capture_output=True, text=True)
    if "NoGPU" in done.stderr:
        print("Skipped: there is no CUDA device.")
        sys.exit(0)
    if done.returncode:
        sys.exit(done.stderr + done.stdout)
    return json.loads(done.stdout)


if __name__ == "__main__":
    start = time.monotonic()
    results = [run()]
    seconds = time.monotonic() - start
    results += [run(*BOTH_BATCH_SIZES) for _ in range(REPEATS)]
    decodes = [targets.decode_bandwidth(results, size) for size in targets.BATCH_SIZES]
    print("| Target | Measured | Verdict |\n| --- | --- | --- |")
    for target in (targets.profile_time(seconds), *decodes, targets.agreement(results)):
        print(f"| {target.goal} | {target.measured} | {'met' if target.is_met else 'missed'} |")
