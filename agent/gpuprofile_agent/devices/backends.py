"""One interface over cuda, mps and cpu, so that every measurement has one code path."""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from gpuprofile_agent.devices import host
from gpuprofile_api.base import utc_now
from gpuprofile_api.problems import Problem, Reason
from gpuprofile_api.result import Backend, Device, Environment
from gpuprofile_api.spec import Dtype


class Hardware(ABC):
    """An open device."""

    torch_device: torch.device
    identity: Device
    """What the result says of it before anything is measured."""
    cache_bytes: int
    """Of its last-level cache."""
    has_native_bfloat16: bool
    fallback_dtype: Dtype = "float16"

    @abstractmethod
    def synchronise(self) -> None:
        """Wait for all queued work."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    def complete(self, environment: Environment) -> Environment:
        """Add what only this backend knows."""
        return environment

    def choose_dtype(self, wanted: str) -> Dtype:
        dtype: Dtype = "bfloat16" if self.has_native_bfloat16 else self.fallback_dtype
        if wanted != "auto":
            dtype = wanted  # type: ignore[assignment]
        if not self._runs(dtype):
            raise Problem(
                Reason.UNSUPPORTED_DTYPE,
                f"{self.identity.name} cannot run {dtype}. Set dtype to auto or {self.fallback_dtype}.",
            )
        return dtype

    def _runs(self, dtype: Dtype) -> bool:
        return dtype != "bfloat16" or self.has_native_bfloat16


class Cpu(Hardware):
    fallback_dtype: Dtype = "float32"

    def __init__(self, pretend_uuid: str | None = None) -> None:
        torch.set_num_threads(min(torch.get_num_threads(), host.cpu_quota() or torch.get_num_threads()))
        abilities = torch.cpu.get_capabilities()
        self.torch_device = torch.device("cpu")
        self.cache_bytes = host.last_level_cache_bytes()
        self.has_native_bfloat16 = any(abilities.get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))
        self.identity = _identity("cpu", "cpu", _cpu_name(), psutil.virtual_memory().total)
        if pretend_uuid:
            self.identity = self.identity.replace(uuid=pretend_uuid, name=f"{self.identity.name} (as a pretend GPU)")

    def synchronise(self) -> None:
        """Nothing is ever queued."""

    def free_bytes(self) -> int:
        return host.available_memory_bytes()

    def complete(self, environment: Environment) -> Environment:
        return environment.replace(cpu_threads=torch.get_num_threads())

    def _runs(self, dtype: Dtype) -> bool:
        return True  # in software where need be, which the time budget copes with


class Cuda(Hardware):
    def __init__(self, index: int) -> None:
        self.torch_device = torch.device("cuda", index)
        torch.cuda.set_device(index)
        card: Any = torch.cuda.get_device_properties(index)
        self.cache_bytes = card.L2_cache_size
        self.has_native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        uuid = f"{'MIG' if ' MIG ' in card.name else 'GPU'}-{card.uuid}"
        self.identity = _identity("cuda", uuid, card.name, card.total_memory).replace(
            pci_bus_id=f"{card.pci_domain_id:08X}:{card.pci_bus_id:02X}:{card.pci_device_id:02X}.0"
        )
        try:
            torch.ones(1, device=self.torch_device).item()
        except RuntimeError as error:
            if "no kernel image" not in str(error):
                raise
            raise Problem(
                Reason.UNSUPPORTED_DEVICE,
                f"torch {torch.__version__} has no kernels for {card.name} (compute capability "
                f"{card.major}.{card.minor}). Use the CUDA 12.6 build (TORCH=cu126) for V100, "
                "and the CUDA 13 build (TORCH=cu130) for Blackwell. The chart's agent.imageByNodeLabel can mix them.",
            ) from None

    def synchronise(self) -> None:
        torch.cuda.synchronize(self.torch_device)

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.torch_device)[0]

    def complete(self, environment: Environment) -> Environment:
        driver = None
        with suppress(OSError):
            found = re.search(r"\s(\d+\.\d+(\.\d+)?)\s", Path("/proc/driver/nvidia/version").read_text())
            driver = found[1] if found else None
        return environment.replace(driver_version=driver, tf32=torch.backends.cuda.matmul.allow_tf32)


class Mps(Hardware):
    def __init__(self) -> None:
        self.torch_device = torch.device("mps")
        self.cache_bytes = host.last_level_cache_bytes()
        self.has_native_bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
        self.identity = _identity("mps", "mps", _cpu_name(), torch.mps.recommended_max_memory())

    def synchronise(self) -> None:
        torch.mps.synchronize()

    def free_bytes(self) -> int:
        torch.mps.empty_cache()
        room = self.identity.memory_bytes - torch.mps.driver_allocated_memory()
        return min(room, host.available_memory_bytes())


def open_device(backend: Backend, index: int) -> Hardware:
    if backend == "cuda":
        return Cuda(index)
    if backend == "mps":
        return Mps()
    pretend = host.pretend_gpus()
    return Cpu(pretend[index] if pretend else None)


def find_gpus(only: Backend | None) -> tuple[Backend, int]:
    """The backend of this machine's GPUs, and how many there are."""
    if pretend := host.pretend_gpus():
        return "cpu", len(pretend)
    if only != "mps" and torch.cuda.is_available():
        return "cuda", torch.cuda.device_count()
    if only != "cuda" and torch.backends.mps.is_available():
        return "mps", 1
    raise Problem(
        Reason.NO_GPU,
        f"A GPU was asked for and none was found: {_why_no_gpu(only)} "
        "To measure the CPU instead, set device.type to cpu, or pass --device cpu.",
    )


def _why_no_gpu(only: Backend | None) -> str:
    if only == "mps":
        return "this is not a Mac with Apple silicon."
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        if any(words in str(error) for words in ("is too old", "driver version is insufficient")):
            raise Problem(
                Reason.UNSUPPORTED_DEVICE,
                f"The NVIDIA driver is too old for torch {torch.__version__}, built for CUDA {torch.version.cuda}. "
                "CUDA 13 needs driver 580. Upgrade it, or use the CUDA 12.6 build (TORCH=cu126).",
            ) from None
        return f"{str(error)[:300].rstrip('.')}. Check the driver, and in a cluster the chart's agent.runtimeClassName."
    return "CUDA sees no device."


def _cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return str(torch.cpu.get_capabilities().get("cpu_name") or host.machine_name())


def _identity(backend: Backend, uuid: str, name: str, memory_bytes: int) -> Device:
    return Device(uuid=uuid, name=name, backend=backend, memory_bytes=memory_bytes, measured_at=utc_now())
