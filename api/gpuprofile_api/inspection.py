"""What `gpuprofile inspect -o json` prints: facts of a model that need no device."""

from gpuprofile_api.base import Count, Document, Name, PositiveCount
from gpuprofile_api.result import Model
from gpuprofile_api.spec import Dtype


class BlockKind(Document):
    """Blocks that cost the same."""

    type: Name
    """transformers' layer type, such as full_attention, sliding_attention or linear_attention."""
    count: PositiveCount
    """How many of the model's blocks are of this kind."""
    parameters: PositiveCount
    """Of one block."""
    active_parameters: PositiveCount
    """Without the experts that a token is not routed to."""
    window: PositiveCount | None = None
    """How many tokens attention looks back, where it is limited."""
    weight_bytes: PositiveCount
    """Of one block."""


class Inspection(Model):
    """A model's size and cost."""

    active_parameters_without_embedding: PositiveCount
    """The N of the FLOP formula: active parameters without embedding look-ups, with the output head."""
    max_positions: PositiveCount | None = None
    """The longest sequence that it takes."""
    sequence_length: PositiveCount
    """What the FLOPs are counted at, after clamping."""
    forward_flops_per_token: Count
    """Of the whole model."""
    training_flops_per_token: Count
    """Three times the forward FLOPs."""
    dtype: Dtype
    """What the bytes are counted in."""
    weight_bytes: PositiveCount
    """Of the whole model."""
    blocks: list[BlockKind]
    """Its kinds of block."""
