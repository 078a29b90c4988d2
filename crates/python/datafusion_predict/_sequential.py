"""Saves a PyTorch Sequential with all that `predict` needs to run it."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    from torch import nn

# By exact type, because a subclass may compute anything.
_PLAIN_FUNCTIONS = {"ReLU": "relu", "SiLU": "silu", "Sigmoid": "sigmoid", "Tanh": "tanh"}
_NO_STEP = {"AlphaDropout", "Dropout", "Identity"}


def save_sequential(
    model: nn.Sequential,
    path: str | os.PathLike[str],
    *,
    feature_names: Iterable[str] | None = None,
    labels: Iterable[object] | None = None,
) -> None:
    """Writes a safetensors file that gives the numbers of `model.eval()`, with every step declared.

    The file appears whole or not at all, so a running query never reads half of it.

    Args:
        model: Linear, BatchNorm1d and LayerNorm layers, activations and dropout, perhaps nested.
        path: The file to write.
        feature_names: The name of each input, by which columns can be bound.
        labels: The name of each class.

    Raises:
        ValueError: The model has a step that the format cannot hold, or the names do not fit it.
    """
    content = serialize(model, feature_names, labels)
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.safetensors")
    try:
        draft.write_bytes(content)
        _check_loads(draft, path)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def serialize(
    model: nn.Sequential, feature_names: Iterable[str] | None, labels: Iterable[object] | None
) -> bytes:
    from safetensors.torch import save

    if _kind(model) != "Sequential":
        raise ValueError(f"expected a torch.nn.Sequential, not {type(model).__name__}; export ONNX")
    tensors, steps, epsilons = {}, [], []
    for position, (place, module) in enumerate(_modules(model, "")):
        if _kind(module) in _NO_STEP:
            continue
        name = str(position)
        steps.append(_step(module, name, place))
        epsilons += [repr(float(module.eps))] if hasattr(module, "eps") else []
        for key, tensor in _tensors(module).items():
            tensors[f"{name}.{key}"] = tensor.detach().cpu().contiguous().clone()

    # A list with no function in it would give only the order of the layers.
    lists = {"layers": [*steps, "none"], "feature_names": feature_names, "labels": labels}
    metadata = {
        key: json.dumps(_texts(key, items)) for key, items in lists.items() if items is not None
    }
    if epsilons:
        metadata["eps"] = ",".join(epsilons if len(set(epsilons)) > 1 else epsilons[:1])
    return bytes(save(tensors, metadata=metadata))


def _texts(key: str, items: Iterable[object]) -> list[str]:
    if isinstance(items, str):
        raise ValueError(f"{key} must be a list, not the string {items!r}")
    # An element of a tensor prints as `tensor(3)`.
    return [str(item.item() if hasattr(item, "item") else item) for item in items]


def _kind(module: nn.Module) -> str:
    kind = type(module)
    return kind.__name__ if kind.__module__.startswith("torch.nn.modules.") else ""


def _modules(model: Any, place: str) -> Iterator[tuple[str, Any]]:
    if model._forward_hooks or model._forward_pre_hooks:
        raise ValueError(f"model{place} has a forward hook, which cannot be saved")
    if _kind(model) != "Sequential":
        yield place, model
        return
    # Unlike `named_children`, this repeats a module that is used twice.
    for index, module in enumerate(model):
        yield from _modules(module, f"{place}[{index}]")


def _step(module: Any, name: str, place: str) -> str:
    """The module's entry in the list of layers."""
    match _kind(module):
        case "Linear":
            return name
        case "BatchNorm1d" if module.running_mean is not None:
            return name
        case "LayerNorm" if len(module.normalized_shape) == 1:
            return f"{name}:layer_norm"
        case kind if kind in _PLAIN_FUNCTIONS:
            return _PLAIN_FUNCTIONS[kind]
        case "GELU":
            return "gelu_tanh" if module.approximate == "tanh" else "gelu"
        case "LeakyReLU":
            return f"leaky_relu({module.negative_slope})"
        case "ELU":
            return f"elu({module.alpha})"
        case "Softplus" if (module.beta, module.threshold) == (1, 20):
            return "softplus"
        case "Softmax" | "LogSoftmax" as kind if module.dim in (None, 1, -1):
            return "softmax" if kind == "Softmax" else "log_softmax"
    raise ValueError(f"model{place} is {module!r}, which this format cannot hold; export ONNX")


def _tensors(module: Any) -> dict[str, Any]:
    import torch

    tensors = dict(module.state_dict())
    tensors.pop("num_batches_tracked", None)
    # A layer is known by its tensors, and this one has none.
    if _kind(module) == "LayerNorm" and not tensors:
        tensors["weight"] = torch.ones(module.normalized_shape)
    return tensors


def _check_loads(draft: Path, path: str | os.PathLike[str]) -> None:
    try:
        _native.Engine(None, False, False, None).preload(str(draft).replace("#", "%23"))
    except _native.PredictError as error:
        cause = str(error).partition(f"{draft}: ")[2] or error
        raise ValueError(f"cannot save {path}: {cause}") from None
