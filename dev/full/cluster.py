"""The full cluster. It runs only inside the sandbox."""

import os
import shutil
import sys
from pathlib import Path

from dev.cluster import NAMESPACE, NODES, Body, Cluster
from dev.full import network
from dev.full.device_plugin import GPUS
from dev.full.node import PAUSE_IMAGE, start_containerd
from dev.full.sandbox import CGROUP_VARIABLE, SCRATCH
from dev.full.supplies import BASE_ROOTFS, WHEELS
from dev.paths import CHART, ROOT, SetupError
from gpuprofile_api import __version__

OPERATOR_IMAGE, AGENT_IMAGE = (f"localhost/gpuprofile-{name}:{__version__}" for name in ("operator", "agent"))
_BASE_IMAGE = "localhost/base:1"


class FullCluster(Cluster):
    def __init__(self) -> None:
        if CGROUP_VARIABLE not in os.environ:
            raise SetupError("The full cluster would change this machine's network. Start it with `make e2e`.")
        super().__init__(SCRATCH / "cluster")
        self._image_store = SCRATCH / "containerd"

    def up(self) -> None:
        self._load_images(self._build_images())
        network.build()
        authority = self.start_control_plane(network.CONTROL_PLANE_ADDRESS, real_nodes=True)
        for name in NODES:
            self.add_user(authority, name, f"CN=system:node:{name},O=system:nodes")
            # Layers are never written to, so the nodes can share them. The databases beside them are.
            store = self.folder / name / "lib/containerd"
            store.parent.mkdir(parents=True)
            self.must("cp", "--archive", "--link", self._image_store, store)
            for database in store.glob("*/*.db"):
                database.unlink()
                shutil.copy(self._image_store / database.relative_to(store), database)
            self.start_node(name)
        self.create_namespace()
        self.wait_for_nodes()

    def start_node(self, name: str) -> None:
        self.processes.start(name, [sys.executable, "-m", "dev.full.node", self.folder, name], self.environment())

    def wait_for_nodes(self) -> None:
        def usable(node: Body) -> bool:
            return not node["spec"].get("taints") and node["status"]["allocatable"].get("nvidia.com/gpu") == str(GPUS)

        self.processes.wait_for("the nodes", lambda: sum(map(usable, self.get("nodes")["items"])) == len(NODES))

    def install_chart(self, *values: Body, chart: Path = CHART) -> None:
        images = {name: {"image": {"repository": f"localhost/gpuprofile-{name}"}} for name in ("operator", "agent")}
        super().install_chart(images, *values, chart=chart)

    def scrape_service(self) -> None:
        service = self.get("service", "gpuprofile-metrics", "-n", NAMESPACE)["spec"]
        self.start_prometheus(f"{service['clusterIP']}:{service['ports'][0]['port']}")

    def _build_images(self) -> list[Path]:
        """With `make images`, on a base whose installers are pointed at the wheels that were fetched."""
        buildah = ["buildah", "--root", f"{SCRATCH}/buildah", "--storage-driver", "overlay"]
        container = self.must(*buildah, "from", "scratch").strip()
        self.must(*buildah, "add", container, BASE_ROOTFS, "/")
        offline = ["PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels", "UV_CONFIG_FILE=/etc/uv.toml"]
        (SCRATCH / "offline.toml").write_text('no-index = true\nfind-links = ["/wheels"]\n')
        self.must(*buildah, "add", container, SCRATCH / "offline.toml", "/etc/uv.toml")
        variables = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", *offline]
        self.must(*buildah, "config", *(f"--env={v}" for v in variables), "--cmd=sleep infinity", container)
        self.must(*buildah, "commit", "--rm", container, _BASE_IMAGE)
        self.must(*buildah, "tag", _BASE_IMAGE, PAUSE_IMAGE)
        settings = {
            "BUILDER": " ".join(buildah),
            "BUILD_FLAGS": f"--isolation chroot --pull-never --volume {WHEELS}:/wheels:ro",
            "BASE_IMAGE": _BASE_IMAGE,
            "TORCH": "cpu",
        }
        self.must("make", "-C", ROOT, "images", *(f"{name}={value}" for name, value in settings.items()))
        archives = []
        for number, image in enumerate((PAUSE_IMAGE, OPERATOR_IMAGE, AGENT_IMAGE)):
            archives.append(SCRATCH / f"image-{number}.tar")
            self.must(*buildah, "push", image, f"docker-archive:{archives[-1]}:{image}")
        self.must(*buildah, "rmi", "--all")
        return archives

    def _load_images(self, archives: list[Path]) -> None:
        containerd = start_containerd(SCRATCH, self._image_store)
        try:
            for archive in archives:
                self.must("ctr", "--namespace", "k8s.io", "images", "import", archive)
                archive.unlink()
        finally:
            containerd.terminate()
            containerd.wait()
