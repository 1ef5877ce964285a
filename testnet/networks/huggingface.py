"""What a Hugging Face model says about itself."""

from typing import Any

import torch
from torch import Tensor

from testnet.core.libraries import is_instance

DECODER_INPUTS = "decoder_input_ids"
DECODER_LABELS = "decoder_labels"
"""The input that becomes the decoder's, once it is shifted."""


def is_hugging_face(model: object) -> bool:
    return is_instance(model, "transformers.modeling_utils", "PreTrainedModel")


def class_names(model: Any) -> tuple[str, ...] | None:
    """Its `id2label`, unless that holds only the placeholders LABEL_0, LABEL_1 and so on."""
    labels = {int(index): name for index, name in (getattr(model.config, "id2label", None) or {}).items()}
    if sorted(labels) != list(range(len(labels))) or all(name == f"LABEL_{index}" for index, name in labels.items()):
        return None
    return tuple(labels[index] for index in sorted(labels))


def is_causal(model: Any) -> bool:
    return model.can_generate() and not getattr(model.config, "is_encoder_decoder", False)


def is_sequence_to_sequence(model: Any) -> bool:
    return model.can_generate() and not is_causal(model)


def pad_token(model: Any) -> int | None:
    token = getattr(model.config, "pad_token_id", None)
    return token if isinstance(token, int) and token >= 0 else None


def decoder_inputs(model: Any, labels: Tensor) -> Tensor:
    """The labels one step later, behind the start token, as the model makes them for its own loss."""
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        return model.prepare_decoder_input_ids_from_labels(labels=labels)
    start = labels.new_full((len(labels), 1), model.config.decoder_start_token_id)
    shifted = torch.cat([start, labels[:, :-1]], dim=1)
    return shifted.masked_fill(shifted < 0, pad_token(model) or 0)
