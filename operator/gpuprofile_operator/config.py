"""The operator's settings, which the chart passes as JSON in one environment variable."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from gpuprofile_api.base import Settings, digest
from gpuprofile_api.spec import DeviceSettings

CONFIG_VARIABLE = "GPUPROFILE_OPERATOR_CONFIG"

Quantities = dict[str, str | int | float]
Manifest = dict[str, Any]


class Resources(Settings):
    requests: Quantities = {}
    limits: Quantities = {}


class AgentResources(Settings):
    per_gpu: Resources = Resources()
    cpu_device: Resources = Resources()
    network: Resources = Resources()

    def for_compute(self, device: DeviceSettings) -> Resources:
        return self.per_gpu if device.type == "gpu" else self.cpu_device


class NodeImage(Settings):
    match_labels: dict[str, str]
    image: str


class AgentConfig(Settings):
    """What a cluster's admin decides about agent pods. A profile can change none of it."""

    image: str
    image_by_node_label: list[NodeImage] = []
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[Manifest] = []
    service_account_name: str
    priority_class_name: str
    runtime_class_name: str = ""
    resources: AgentResources = AgentResources()
    env: list[Manifest] = []

    @cached_property
    def hash(self) -> str:
        return digest(self.model_dump(exclude_defaults=True))

    def image_for(self, node_labels: dict[str, str]) -> str:
        matching = (entry for entry in self.image_by_node_label if entry.match_labels.items() <= node_labels.items())
        return next((entry.image for entry in matching), self.image)


class Retries(Settings):
    attempts: Annotated[int, Field(ge=1, le=10)] = 3
    first_delay_seconds: Annotated[int, Field(ge=1, le=3600)] = 30


class Metrics(Settings):
    address: str = ""
    port: int = 9090


class OperatorConfig(Settings):
    namespace: str
    """Where agent pods run and token Secrets are read."""
    agent: AgentConfig
    retries: Retries = Retries()
    token_secrets: list[str] = []
    metrics: Metrics = Metrics()
