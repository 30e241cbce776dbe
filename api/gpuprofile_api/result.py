"""The result: what `gpuprofile run -o json` prints and a GPUReport stores. Units are in the field names."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field

from gpuprofile_api.base import Count, Document, Figure, Name, PositiveCount, Share, Spread, Time
from gpuprofile_api.problems import Cause, Reason
from gpuprofile_api.serving_result import Serving
from gpuprofile_api.serving_spec import MAX_LEVELS
from gpuprofile_api.spec import MAX_BATCH_SIZES, MAX_DEVICES, Dtype, Quantization
from gpuprofile_api.telemetry import Inventory, Telemetry

SCHEMA_VERSION = 1
METHOD = 2
"""Raise it when a change in the way of measuring moves figures, and say what changed in docs/measurements.md."""
MAX_SKIPPED = 1024
MAX_WARNINGS = 256

Backend = Literal["cuda", "mps", "cpu"]
PeakSource = Literal["datasheet", "override", "measured"]
TimingMode = Literal["graph", "eager"]


class Environment(Document):
    """The software that the figures hold for."""

    agent_version: Name
    """Of gpuprofile."""
    method: PositiveCount | None = None
    """Rises when a way of measuring changes. Absent means 1. Figures are compared only within one method."""
    torch_version: Name
    """Of torch."""
    transformers_version: Name | None = None
    """Of transformers."""
    driver_version: Name | None = None
    """Of the NVIDIA driver."""
    dtype: Dtype | None = None
    """Of the weights and the arithmetic."""
    quantization: Quantization | None = None
    """What was used, with auto resolved."""
    quantized_share: Share | None = None
    """The share of the model's parameters that is quantised. The embedding, the head and fused experts are not."""
    bitsandbytes_version: Name | None = None
    """Of bitsandbytes, where it was used."""
    attention_kernel: Name | None = None
    """transformers' name for it, such as sdpa or eager."""
    experts_implementation: Name | None = None
    """transformers' name for it, for a mixture of experts."""
    tf32: bool | None = None
    """Whether float32 products could use TF32, on CUDA."""
    cpu_threads: PositiveCount | None = None
    """Threads used, when the CPU was measured."""

    @property
    def software(self) -> "Environment":
        """What like figures share. Our own version changes no speed, and lost cores are a fault to find."""
        return self.replace(agent_version="", cpu_threads=None, method=None if self.method == 1 else self.method)


class Model(Document):
    """The model. For a multimodal one, its text decoder."""

    name: Name
    """The preset, the Hub name, or else the type."""
    type: Name
    """The config's model_type."""
    layers: PositiveCount
    """How many blocks it has."""
    hidden_size: PositiveCount
    """The width of what passes between blocks."""
    parameters: PositiveCount
    """All parameters."""
    active_parameters: PositiveCount
    """All parameters but those of the experts that a token is not routed to."""


class Peak(Document):
    """What MFU is taken against."""

    flops: Figure
    """Dense FLOP/s in the dtype that does the arithmetic."""
    dtype: Literal[Dtype, "int8"] | None = None
    """That dtype: the run's, or int8 where most of a block's arithmetic is."""
    source: PeakSource
    """measured is this device's own matmul rate, which gives a higher MFU than a datasheet would."""


class Rounds(Document):
    """The timed rounds that a figure is the median of."""

    count: PositiveCount
    """How many there were."""
    scatter: Spread
    """Their relative standard deviation, estimated from the median deviation, so that a stall does not raise it."""


class Rate(Document):
    tokens_per_second: Figure
    """Through one block, averaged over the model's kinds of block. The median of the rounds."""
    spread: Spread
    """The rounds' standard deviation over their median."""
    rounds: Rounds | None = None


class Timed(Document):
    timing: TimingMode
    """graph is a replayed CUDA graph, which times the GPU alone. On a GPU, eager also times the host."""
    eager_tokens_per_second: Figure | None = None
    """Beside a graph figure: the same work with Python launching each kernel."""


class Decode(Timed, Rate):
    """One new token for each sequence of a batch."""

    batch_size: PositiveCount
    """Sequences in a step. The rate counts all of them."""
    context_tokens: PositiveCount
    """Tokens that each sequence had behind it."""
    bytes_per_second: Figure | None = None
    """The weights and cache that a step has to read, over its time. In a group, for each device."""


class Prefill(Timed, Rate):
    """One prompt."""

    tokens: PositiveCount
    """The prompt's length, after clamping."""
    mfu: Figure | None = None
    """The block's forward FLOP/s over the peak."""


class Block(Document):
    """Inference through one block."""

    decode: Annotated[list[Decode], Field(max_length=MAX_BATCH_SIZES)] = []
    """One entry for each batch size."""
    prefill: Prefill | None = None


class EstimatedPrefill(Timed):
    """One prompt, with logits for its last token."""

    tokens_per_second: Figure
    """Through the whole model."""


class EstimatedDecode(Timed):
    """One new token for each sequence of a batch."""

    batch_size: PositiveCount
    """Sequences in a step. The rate counts all of them."""
    tokens_per_second: Figure
    """Through the whole model."""
    fits: bool
    """Whether the weights and this batch's cache fit."""
    min_devices: PositiveCount
    """The fewest such devices whose memory holds them."""


class Estimate(Document):
    """The whole model under plain transformers, were the memory enough. Not vLLM or another serving engine."""

    stack: Literal["transformers"] = "transformers"
    """What the estimate is for."""
    decode: Annotated[list[EstimatedDecode], Field(max_length=MAX_BATCH_SIZES)] = []
    """One entry for each batch size."""
    prefill: EstimatedPrefill | None = None
    weight_bytes: PositiveCount
    """Of all weights, as stored. In a group, on all its devices together."""
    cache_bytes: Count
    """Of the cache, at the first batch size and the context length."""
    fits: bool
    """Whether weights and cache fit in 90% of the memory of the device, or of each device of the group."""
    min_devices: PositiveCount
    """The fewest such devices whose memory holds them. For a group, in whole groups."""
    blocks_that_fit: Count
    """How many blocks, with their cache, the device or the group holds."""


class Training(Rate):
    """Forward and backward through one block, with no optimiser."""

    sequence_length: PositiveCount
    """After clamping."""
    batch_size: PositiveCount
    """Sequences in a step."""
    mfu: Figure | None = None
    """Three times the block's forward FLOP/s, over the peak."""
    hfu: Figure | None = None
    """As mfu, with the forward pass that checkpointing repeats."""
    activation_checkpointing: bool = False
    """Whether it was used."""


class Ceilings(Document):
    """What the device does with no model."""

    matmul_flops: Figure | None = None
    """Of the fastest of several large products in the run's dtype. The product was checked."""
    matmul_spread: Spread | None = None
    """Of its rounds."""
    matmul_rounds: Rounds | None = None
    matmul_sm_clock_hertz: Figure | None = None
    """The GPU's median compute clock during those rounds."""
    memory_bytes_per_second: Figure | None = None
    """The faster of reading a large buffer and of copying one, where both sides count."""
    memory_spread: Spread | None = None
    """Of its rounds."""
    memory_rounds: Rounds | None = None
    host_to_device_bytes_per_second: Figure | None = None
    """From pinned memory, while the node's other devices wait."""
    host_to_device_spread: Spread | None = None
    """Of its rounds."""
    host_to_device_rounds: Rounds | None = None
    device_to_host_bytes_per_second: Figure | None = None
    """The same, the other way."""
    device_to_host_spread: Spread | None = None
    """Of its rounds."""
    device_to_host_rounds: Rounds | None = None
    host_buffer_is_local: bool | None = None
    """Whether the pinned memory was taken from the GPU's NUMA node. Absent where the host does not name that node."""


class Device(Document):
    """One GPU, or the node's CPU."""

    uuid: Name
    """As nvidia-smi and dcgm-exporter write it. cpu or mps where the device has none."""
    pci_bus_id: Name | None = None
    """As nvidia-smi writes it."""
    name: Name
    """The model of the device."""
    backend: Backend
    """torch's name for the kind of device."""
    memory_bytes: PositiveCount
    """Its total memory."""
    measured_at: Time
    """When its measurements began."""
    compute_capability: Name | None = None
    """Such as 9.0."""
    inventory: Inventory | None = None
    telemetry: Telemetry | None = None
    peak: Peak | None = None
    block: Block | None = None
    estimate: Estimate | None = None
    training: Training | None = None
    ceilings: Ceilings | None = None

    @property
    def has_figures(self) -> bool:
        return self.block is not None or self.training is not None or self.ceilings is not None


class Group(Document):
    """Devices that share each block by tensor parallelism. Each holds the whole embedding and head."""

    devices: Annotated[list[Name], Field(min_length=2, max_length=MAX_DEVICES)]
    """Their uuids. A CPU stands once for each process."""
    backend: Name
    """The torch.distributed backend."""
    measured_at: Time
    """When its measurements began."""
    sharded_share: Share | None = None
    """The share of the model's parameters that is split. Each device holds all of the rest."""
    peak: Peak | None = None
    block: Block | None = None
    estimate: Estimate | None = None


class Interconnect(Document):
    """All-reduce between the devices of the node that were measured together."""

    devices: Annotated[int, Field(ge=2, le=MAX_DEVICES)]
    """How many took part."""
    backend: Name
    """The torch.distributed backend."""
    transport: Name | None = None
    """What carried the bytes, in NCCL's words, such as P2P/CUMEM or SHM."""
    measured_at: Time
    """When it was measured."""
    payload_bytes: PositiveCount
    """Of the tensor on each device."""
    bus_bytes_per_second: Figure
    """Payload over time, times 2(n - 1)/n, as nccl-tests reports it."""
    spread: Spread
    """The rounds' standard deviation over their median."""
    rounds: Rounds | None = None


class Network(Document):
    """This node and a peer: one TCP stream with gloo, one GPU to another with nccl. The slower end sets the figure."""

    peer: Name
    """The other node."""
    backend: Name
    """The torch.distributed backend."""
    transport: Name | None = None
    """What carried the bytes: tcp with gloo. With nccl its own words, such as NET/IB/GDRDMA or NET/Socket."""
    measured_at: Time
    """When it was measured."""
    send_bytes_per_second: Figure
    """From this node to the peer."""
    send_spread: Spread
    """The rounds' standard deviation over their median."""
    send_rounds: Rounds | None = None
    receive_bytes_per_second: Figure
    """From the peer to this node."""
    receive_spread: Spread
    """The rounds' standard deviation over their median."""
    receive_rounds: Rounds | None = None
    round_trip_seconds: Figure
    """Of a small tensor there and back through torch.distributed, which is longer than a ping."""
    tokens_per_second: Figure | None = None
    """16-bit hidden states that the slower direction carries."""

    @property
    def bytes_per_second(self) -> float:
        return min(self.send_bytes_per_second, self.receive_bytes_per_second)


class Internet(Document):
    """This node and a speedtest server, over several HTTP connections."""

    server: Name
    """Its host."""
    measured_at: Time
    """When it was measured."""
    send_bytes_per_second: Figure
    """From this node to the server."""
    receive_bytes_per_second: Figure
    """From the server to this node."""
    round_trip_seconds: Figure
    """Of a small HTTP request."""
    tokens_per_second: Figure | None = None
    """16-bit hidden states that the slower direction carries."""

    @property
    def bytes_per_second(self) -> float:
        return min(self.send_bytes_per_second, self.receive_bytes_per_second)


class Pipeline(Document):
    """The node as one server of a pipeline, by Petals' formula."""

    blocks: PositiveCount
    """How many blocks it serves."""
    tokens_per_second: Figure
    """The lower of what its compute and its network allow."""
    limited_by: Literal["compute", "network"]
    """Which of the two is lower."""


class Skipped(Cause):
    """A figure that is absent, and why."""

    measurement: Name
    """Its path in the result, such as block.prefill, training or network."""
    device: Name | None = None
    """The uuid of the device that it is absent for. For a group, that of its first device."""

    @classmethod
    def because(cls, measurement: str, cause: Cause, device: str | None = None) -> Self:
        return cls(measurement=measurement, device=device, reason=cause.reason, message=cause.message)


class Caveat(Cause):
    """Something to know before trusting figures that are present."""

    device: Name | None = None
    """The uuid of the device that it is about."""


class Result(Document):
    """What was measured on one machine."""

    schema_version: Annotated[int, Field(ge=1, le=SCHEMA_VERSION)] = SCHEMA_VERSION
    """Rises only when a field changes its meaning."""
    settings_hash: Name
    """Of the model's config and the measurement settings. Results with equal hashes are comparable."""
    duration_seconds: Figure | None = None
    """How long the agents took."""
    environment: Environment | None = None
    model: Model | None = None
    devices: Annotated[list[Device], Field(max_length=MAX_DEVICES)] = []
    """The devices that the agent was given. In a report, also busy GPUs with their earlier figures."""
    groups: Annotated[list[Group], Field(max_length=MAX_DEVICES)] = []
    """With tensorParallel above 1."""
    interconnect: Interconnect | None = None
    network: Network | None = None
    internet: Internet | None = None
    pipeline: Pipeline | None = None
    serving: Annotated[list[Serving], Field(max_length=MAX_LEVELS)] = []
    """One entry for each concurrency."""
    skipped: Annotated[list[Skipped], Field(max_length=MAX_SKIPPED)] = []
    """What is absent, and why."""
    warnings: Annotated[list[Caveat], Field(max_length=MAX_WARNINGS)] = []
    """What to know before trusting the rest."""

    def with_skipped(self, measurement: str, cause: Cause, device: str | None = None) -> Self:
        return self.replace(skipped=[*self.skipped, Skipped.because(measurement, cause, device)])

    def skipped_by(self, device: Device) -> list[Skipped]:
        """Its own. A group's failure is listed under the group's first device, which may be innocent."""
        return [it for it in self.skipped if it.device == device.uuid and not it.measurement.startswith("groups")]

    def not_measured(self, uuid: str | None = None) -> str | None:
        """A sentence on what could have been measured and was not: on that device, or anywhere."""
        skipped = (it for it in self.skipped if uuid in (None, it.device) and it.reason != Reason.NOT_APPLICABLE)
        absent = dict.fromkeys(f"{it.measurement} ({it.reason})" for it in skipped)
        return f"Not measured: {', '.join(absent)}." if absent else None

    def units(self, tensor_parallel: int) -> Sequence[Device | Group]:
        """What would each run one copy of the model."""
        return self.groups if tensor_parallel > 1 else self.devices

    @property
    def lists_every_device(self) -> bool:
        """A worker that died before it could name its device is known only by what it skipped."""
        return {entry.device for entry in self.skipped if entry.device} <= {device.uuid for device in self.devices}

    @property
    def has_serving_figures(self) -> bool:
        return any(level.latency_seconds for level in self.serving)

    @property
    def has_device_figures(self) -> bool:
        return any(device.has_figures for device in self.devices)
