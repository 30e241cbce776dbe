"""A config as a whole model on the `meta` device: every shape, and no memory."""

import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoModel,
    AutoModelForCausalLM,
    PreTrainedConfig,
)
from transformers import __version__ as transformers_version

from gpuprofile_api.configs import ModelConfig, invalid_config
from gpuprofile_api.problems import Problem, Reason


@dataclass(frozen=True)
class Skeleton:
    config: PreTrainedConfig
    """Of the text decoder."""
    model: Any
    """Takes `input_ids`, and gives logits."""
    layers: nn.ModuleList
    embedding: nn.Embedding
    head: nn.Module


def build_skeleton(source: ModelConfig, dtype: torch.dtype) -> Skeleton:
    try:
        whole = _parse(source)
        config = _decoder_config(whole, source.name)
        with torch.device("meta"):
            if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
                model = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)
            else:
                body = AutoModel.from_config(config, dtype=dtype, trust_remote_code=False)
                tied = any(getattr(part, "tie_word_embeddings", False) for part in (whole, config))
                model = _TextDecoder(body, dtype, tied)
    except Problem:
        raise
    except Exception as error:  # the library meets a bad value with whatever its arithmetic raises
        raise invalid_config(f"The config of {source.name}", f"{type(error).__name__}: {error}") from None
    model.eval().requires_grad_(False)
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    if not isinstance(embedding, nn.Embedding) or head is None:
        raise unsupported(source.name, "it does not have one token embedding and one output head")
    return Skeleton(model.config, model, _find_layers(model, source.name), embedding, head)


def unsupported(name: str, fault: str) -> Problem:
    return Problem(
        Reason.UNSUPPORTED_MODEL,
        f"{name} cannot be measured block by block: {fault}. Measure a preset of a similar size instead.",
    )


def _parse(source: ModelConfig) -> PreTrainedConfig:
    settings = json.loads(source.text)
    model_type = settings.pop("model_type")
    if model_type not in CONFIG_MAPPING:
        raise Problem(
            Reason.REMOTE_CODE_REQUIRED,
            f"transformers {transformers_version} has no code for model_type {model_type!r}, and code from the "
            "Hub is never run. Check the spelling, or choose a model that transformers has built in.",
        )
    for key, value in (*settings.items(), *(settings.get("text_config") or {}).items()):
        if key in _SIZES and not (isinstance(value, list) or value is None or (type(value) is int and value > 0)):
            raise invalid_config(f"The config of {source.name}", f"{key} is {value!r}, not a positive integer")
    config: PreTrainedConfig = CONFIG_MAPPING[model_type].from_dict(settings)
    return config


_SIZES = frozenset(
    [
        "hidden_size",
        "n_embd",
        "num_hidden_layers",
        "n_layer",
        "num_attention_heads",
        "n_head",
        "num_key_value_heads",
        "head_dim",
        "intermediate_size",
        "vocab_size",
        "max_position_embeddings",
        "n_positions",
    ]
)


def _decoder_config(whole: PreTrainedConfig, name: str) -> PreTrainedConfig:
    config = whole.get_text_config(decoder=True)
    generates = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or (
        config is not whole and type(whole) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    is_encoder = getattr(config, "use_bidirectional_attention", None) in (True, "all") or (
        type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    )
    if not generates or is_encoder or whole.is_encoder_decoder or config.is_encoder_decoder:
        raise Problem(
            Reason.NOT_A_DECODER,
            f"{name} (model_type {whole.model_type}) is not a decoder-only language model, so it has no decode "
            "or prefill to time. Choose a model that generates text, such as Llama or Qwen.",
        )
    return config


def _find_layers(model: Any, name: str) -> nn.ModuleList:
    count = getattr(model.config, "num_hidden_layers", None)
    found = [
        (path.count("."), -sum(p.numel() for p in module.parameters()), index, module)
        for index, (path, module) in enumerate(model.named_modules())
        if isinstance(module, nn.ModuleList) and len(module) == count
    ]
    if not found or not count:
        raise unsupported(name, "its layers are not one list of num_hidden_layers blocks")
    return min(found)[-1]


class _TextDecoder(nn.Module):
    """The text half of a multimodal model, for which the library has no class with a head."""

    def __init__(self, body: Any, dtype: torch.dtype, tied: bool) -> None:
        super().__init__()
        self.base_model = body
        self.config = body.config
        self.head = nn.Linear(body.config.hidden_size, body.config.vocab_size, bias=False, dtype=dtype)
        if tied:
            self.head.weight = body.get_input_embeddings().weight

    def get_input_embeddings(self) -> Any:
        return self.base_model.get_input_embeddings()

    def get_output_embeddings(self) -> nn.Module:
        return self.head

    def _init_weights(self, module: nn.Module) -> None:
        self.base_model._init_weights(module)

    def forward(self, logits_to_keep: int = 0, **inputs: Any) -> Any:
        return self.head(self.base_model(**inputs).last_hidden_state[:, -logits_to_keep:])
