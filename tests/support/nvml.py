"""Made-up cards behind the real pynvml, through a C stub of libnvidia-ml.so.1."""

import atexit
import ctypes
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pynvml
import pytest

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST = "!3", "!4", "!9", "!15"

A_CARD = {
    "serial": "1650000000001",
    "vbios": "96.00.74.00.01",
    "power_limit_mw": 650_000,
    "default_power_limit_mw": 700_000,
    "max_sm_mhz": 1980,
    "max_memory_mhz": 2619,
    "max_pcie_generation": 5,
    "max_pcie_width": 16,
    "ecc": 1,
    "compute_mode": 0,
    "processes": 0,
    "total_bytes": 80 * 2**30,
    "used_bytes": 2**20,
    "reasons": 0,
    "sm_mhz": 1755,
    "memory_mhz": 2600,
    "power_mw": 612_500,
    "average_power_mw": 300_000,
    "celsius": 64,
    "pcie_generation": 4,
    "pcie_width": 8,
    "corrected_errors": 3,
    "uncorrected_errors": 0,
}
"""Its answers, in NVML's units. Two more keys act on all queries: `delay_ms`, and `every_query` for an error."""


@cache
def _build(without):
    if not (compiler := shutil.which("cc")):
        pytest.skip("The NVML stub needs a C compiler (cc).")
    folder = Path(tempfile.mkdtemp(prefix="nvml-stub-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    renames = [f"-D{name}=gone_{name}" for name in without]
    source = Path(__file__).with_name("nvml_stub.c")
    subprocess.run([compiler, "-shared", "-fPIC", *renames, "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


class NvmlStub:
    """A driver with no cards yet. `without` names the C functions that it is too old to have."""

    def __init__(self, folder, without=()):
        self.folder = Path(folder)
        self.library_folder = _build(tuple(without))
        self._cards = 0
        self.set("system", count=0, driver="580.65.06")

    @property
    def env(self):
        """What a new process needs to find it."""
        paths = filter(None, [str(self.library_folder), os.environ.get("LD_LIBRARY_PATH")])
        return {"NVML_STUB": str(self.folder), "LD_LIBRARY_PATH": os.pathsep.join(paths)}

    def install(self, monkeypatch):
        """For this process, and those that it starts, until the test ends."""
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        look_for_the_library_in(self.library_folder, monkeypatch)
        return self

    def add_card(self, uuid, **answers):
        """At the next index."""
        self.set(uuid, uuid=uuid, **A_CARD | answers)
        self.set("system", **{f"card_{self._cards}": uuid}, count=self._cards + 1)
        self._cards += 1

    def add_slice(self, uuid, parent, place, **answers):
        """A slice answers only for its memory and processes."""
        own = {"processes": 0, "total_bytes": 10 * 2**30, "used_bytes": 13 * 2**20}
        self.set(uuid, uuid=uuid, parent=parent, **own | answers)
        self.set(parent, mig=1, max_slices=7, **{f"slice_{place}": uuid})

    def set(self, card, /, **answers):
        """Safe while the card is being read."""
        folder = self.folder / card
        folder.mkdir(parents=True, exist_ok=True)
        for key, answer in answers.items():
            (folder / "next").write_bytes(answer if isinstance(answer, bytes) else str(answer).encode())
            (folder / "next").replace(folder / key)


def look_for_the_library_in(folder, monkeypatch):
    """The loader read LD_LIBRARY_PATH when this process started, and pynvml keeps what it has loaded."""
    monkeypatch.setattr(pynvml, "CDLL", lambda name: ctypes.CDLL(str(folder / name)))
    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
