"""Installs Kubernetes, etcd, Helm and Prometheus from conda-forge into the checkout. Needs no root."""

import asyncio
import platform
import sys

from dev.paths import TOOLS, TOOLS_BIN, SetupError

_PACKAGES = (
    "kubernetes-server 1.34.*",
    "kubernetes-client 1.34.*",
    "kubernetes-node 1.34.*",
    "etcd >=3.4.16,<4",
    "kubernetes-helm 4.*",
    "prometheus >=2.34,<4",
)


def install() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SetupError(
            "The local cluster runs on Linux on x86-64 only. To measure this machine instead:\n"
            "  .venv/bin/gpuprofile run gpt2               (its GPU)\n"
            "  .venv/bin/gpuprofile run gpt2 --device cpu\n"
            "The tests that need no cluster are `make test-unit`."
        )
    stamp, wanted = TOOLS / "installed", "\n".join([str(TOOLS), *_PACKAGES])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing Kubernetes, etcd, Helm and Prometheus into {TOOLS.name}/ (200 MB)", file=sys.stderr)
    try:
        asyncio.run(_install())
    except Exception as error:
        raise SetupError(f"Could not install from conda-forge: {error}") from None
    stamp.write_text(wanted)


async def _install() -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        _PACKAGES,
        gateway=rattler.Gateway(cache_dir=TOOLS / "cache/repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, TOOLS_BIN.parent, cache_dir=TOOLS / "cache/packages", show_progress=False)
