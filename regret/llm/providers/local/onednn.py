"""Compute a model's matrix products with oneDNN, on a CPU with AVX-512.

PyTorch ships both oneDNN and MKL, and uses MKL for float32. On AMD's processors MKL does not use
AVX-512, and takes twice as long. The precision is the same; only the order of the sums differs.

This module imports PyTorch, so import it only once a model is loaded.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_BLOCK_ROWS = 128
"""Attention takes this many queries at a time, so that their scores stay in the CPU's cache."""
_LARGE_BLOCK_BYTES = 31 << 20
"""Once glibc has freed a block of under 32 MB, it keeps twice that much free memory for reuse.

Otherwise it returns a layer's temporaries to the system, and page faults take a fifth of the time.
"""
_SHARE_KEYS = "TRANSFORMERS_SDPA_FORCE_GQA"
"""Unless this variable is 1, transformers copies the keys for each head that shares them."""


@contextmanager
def fast_inference(network: Any) -> Iterator[None]:
    """Run a network's passes with no gradients, and with oneDNN where that is faster."""
    is_faster = (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and network.dtype == torch.float32
        and all(each.is_cpu for each in network.parameters())
    )
    with torch.no_grad(), ExitStack() as stack:
        if is_faster:
            torch.empty(_LARGE_BLOCK_BYTES, dtype=torch.uint8)
            stack.enter_context(OneDNNMode())
            if _SHARE_KEYS not in os.environ:  # It is not left set, since it would slow a GPU.
                os.environ[_SHARE_KEYS] = "1"
                stack.callback(os.environ.pop, _SHARE_KEYS)
        yield


class OneDNNMode(TorchFunctionMode):  # type: ignore[misc]
    """A context that gives linear layers and masked attention to oneDNN, in the current thread."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: tuple[Any, ...] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        options = options or {}
        if function is functional.linear and not options and _are_plain(*arguments[:2]):
            return _linear(*arguments)
        if function is functional.scaled_dot_product_attention and _is_plain_attention(
            arguments, options
        ):
            query, key, value = arguments
            scaled = query[0] * options["scale"]
            return _attention(scaled, key[0], value[0], options["attn_mask"][0, 0])[None]
        return function(*arguments, **options)


def _are_plain(*tensors: Tensor) -> bool:
    """Return whether these are float32 matrices, or stacks of them, with no empty axis."""
    return all(
        type(each) in (Tensor, torch.nn.Parameter)  # A quantised weight is a subclass.
        and each.dtype == torch.float32
        and each.dim() >= 2
        and each.numel()
        for each in tensors
    )


def _is_plain_attention(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Return whether a call has one sequence, one mask for all heads, a scale and nothing else."""
    given = {name for name, value in options.items() if isinstance(value, Tensor) or value}
    if len(arguments) != 3 or given - {"enable_gqa"} != {"attn_mask", "scale"}:
        return False
    query, key, value = arguments
    return bool(
        _are_plain(query, key, value)
        and query.shape[:-3] == (1,)
        and key.shape[:-2] == value.shape[:-2] == (1, key.shape[1])
        and options["attn_mask"].shape == (1, 1, query.shape[2], key.shape[2])
    )


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `rows @ weight.T + bias`."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Return `softmax(query @ key.T + mask) @ value` for each head, which is the first axis.

    Consecutive heads of the query may share one head of the keys and values. A Boolean mask is
    true where a query may see a key.
    """
    grouped = query.unflatten(0, (len(key), -1))
    output = query.new_empty(*grouped.shape[:-1], value.shape[-1])
    for first in range(0, len(mask), _BLOCK_ROWS):
        block = slice(first, first + _BLOCK_ROWS)
        added = _trimmed_and_additive(mask[block]) if mask.dtype == torch.bool else mask[block]
        seen = added.shape[1]
        for head in range(len(key)):
            scores = _linear(grouped[head, :, block], key[head, :seen]).add_(added)
            weights = torch.softmax(scores, dim=-1, out=scores)
            output[head, :, block] = _linear(weights, value[head, :seen].T)
    return output.flatten(0, 1)


def _trimmed_and_additive(mask: Tensor) -> Tensor:
    """Return a Boolean mask as terms to add to the scores, up to the last key that is seen."""
    last_seen = int(mask.view(torch.uint8).amax(dim=0).nonzero().max())
    return torch.where(mask[:, : last_seen + 1], 0.0, -torch.inf)
