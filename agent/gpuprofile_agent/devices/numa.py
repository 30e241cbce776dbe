"""Puts host memory on a GPU's NUMA node. Copies to another socket's memory can run at a third of the speed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def usable_cpus_near(domain: int, bus: int, device: int, root: Path = Path("/")) -> set[int] | None:
    """Return the CPUs of a PCI device's NUMA node that this process may use, or None if the host does not say.

    NVML's answer is not used, since on a GB200 it can name a node that has no CPU.
    """
    try:
        node = int((root / f"sys/bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.0/numa_node").read_text())
        folder = root / f"sys/devices/system/node/node{max(node, 0)}"  # -1 stands for a host with one node
        cpus = {int(link.name.removeprefix("cpu")) for link in folder.glob("cpu[0-9]*")}
    except (OSError, ValueError):
        return None
    return cpus & os.sched_getaffinity(0) if cpus else None


@contextmanager
def running_on(cpus: set[int] | None) -> Iterator[None]:
    """Keep this thread on `cpus`, if there are any. Linux takes new pages from the node that the thread runs on."""
    if not cpus:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
