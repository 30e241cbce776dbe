"""What the full cluster needs from outside. It has no route out, so all of it is fetched beforehand."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from dev import tools
from dev.paths import ROOT, TOOLS, SetupError
from gpuprofile_api.base import digest

BASE_ROOTFS = TOOLS / "e2e/base.tar"
WHEELS = TOOLS / "e2e/wheels"
CNI_PLUGINS = Path("/usr/lib/cni")

# Debian 12's Python is the oldest that we support.
_BASE_SUITE, _BASE_PYTHON = "bookworm", "3.11"

_PACKAGES = {
    "buildah": "buildah",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "git": "git",
    "ip": "iproute2",
    "iperf3": "iperf3",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
    "runc": "runc",
    str(CNI_PLUGINS / "bridge"): "containernetworking-plugins",
}


def fetch() -> None:
    tools.install()
    _install_packages()
    BASE_ROOTFS.parent.mkdir(exist_ok=True)
    if not BASE_ROOTFS.exists():
        _say(f"Making a Debian base image in {BASE_ROOTFS.parent.relative_to(ROOT)}/")
        partial = BASE_ROOTFS.with_name("partial.tar")
        options = ["--quiet", "--variant=essential", "--include=python3-venv,ca-certificates,libstdc++6"]
        _run("unshare", "--mount", "mmdebstrap", *options, _BASE_SUITE, partial)
        partial.rename(BASE_ROOTFS)
    stamp, wanted = WHEELS / "stamp", digest(*((ROOT / n).read_text() for n in ("constraints.txt", "pyproject.toml")))
    if not stamp.exists() or stamp.read_text() != wanted:
        _say(f"Downloading the images' wheels into {WHEELS.relative_to(ROOT)}/")
        shutil.rmtree(WHEELS, ignore_errors=True)
        target = ["--python-version", _BASE_PYTHON, "--only-binary=:all:", "--constraint", ROOT / "constraints.txt"]
        pip = [sys.executable, "-m", "pip", "download", "-qq", "--dest", WHEELS]
        _run(*pip, *target, f"{ROOT}[agent,operator]", "hatchling", "uv")
        stamp.write_text(wanted)


def _install_packages() -> None:
    missing = [package for command, package in _PACKAGES.items() if not shutil.which(command)]
    if not missing:
        return
    if not shutil.which("apt-get"):
        raise SetupError(f"Install these first (by their names in Debian): {' '.join(missing)}")
    _say(f"Installing with apt-get, to stay: {' '.join(missing)}")
    _run("apt-get", "update", "-qq")
    _run("apt-get", "install", "-qq", "--yes", "--no-install-recommends", *missing)


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _run(*command: object) -> None:
    words = [str(word) for word in command]
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise SetupError(f"`{' '.join(words)}` failed:\n{(done.stdout + done.stderr)[-3000:]}")
