"""Moves a model's projections on an x86 CPU to oneDNN, with weights packed once.

torch multiplies 32-bit matrices with MKL, which is slow for the few rows that decoding has, and on AMD's CPUs for any
number. With packed weights, a pass of eight tokens costs little more than a pass of one, which is what makes forced
tokens and drafts pay. These are the operators that torch's own compiler emits.
"""

import platform
import re
from typing import Any

import torch

# Other layers may be read through their `weight`, which packing would break.
_PROJECTION = re.compile(r"(?:q|k|v|o|qkv|gate|up|down|gate_up)_proj|w[123]|lm_head")
_USUAL_ROWS = 8


class _OneDnnLinear(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, linear: Any, *, is_shared: bool) -> None:
        super().__init__()
        weight = linear.weight.detach()
        # A packed copy of a weight that the embedding also needs would cost much memory.
        self.weight = weight if is_shared else torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
        self.bias = linear.bias

    def forward(self, rows: Any) -> Any:
        return torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, "none", [], "")


def pack_projections(model: Any) -> None:
    if platform.machine().lower() not in ("x86_64", "amd64") or not torch.backends.mkldnn.is_available():
        return
    embedding = model.get_input_embeddings().weight
    for path in [path for path, module in model.named_modules() if type(module) is torch.nn.Linear]:
        linear = model.get_submodule(path)
        if _PROJECTION.fullmatch(path.rpartition(".")[2]) and linear.weight.dtype == torch.float32:
            model.set_submodule(path, _OneDnnLinear(linear, is_shared=linear.weight is embedding))
