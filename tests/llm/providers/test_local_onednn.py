"""oneDNN's products must be PyTorch's, to rounding."""

from unittest import mock

import pytest

pytestmark = pytest.mark.real_model


@pytest.fixture
def torch():
    import torch

    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("This build of PyTorch has no oneDNN.")
    torch.manual_seed(0)
    return torch


def by_both(function, *arguments, **options):
    """Return a function's result by oneDNN and by PyTorch, and how many products oneDNN made."""
    from regret.llm.providers.local import onednn

    with mock.patch.object(onednn, "_linear", wraps=onednn._linear) as linear, onednn.OneDNNMode():
        ours = function(*arguments, **options)
    return ours, function(*arguments, **options), linear.call_count


@pytest.mark.parametrize("rows", [0, 1, 70])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_linear_layer_gives_pytorchs_result(torch, rows, dtype):
    dtype = getattr(torch, dtype)
    strided = torch.randn(1, rows, 80, dtype=dtype)[..., ::2]
    weight, bias = torch.randn(40, 9, dtype=dtype).T, torch.randn(9, dtype=dtype)
    ours, theirs, products = by_both(torch.nn.functional.linear, strided, weight, bias)
    torch.testing.assert_close(ours, theirs)
    assert products == (rows > 0 and dtype == torch.float32)


@pytest.mark.parametrize(
    ("kind", "is_replaced"),
    [("causal", True), ("additive", True), ("by head", False), ("batch", False), ("shared", True)],
)
def test_attention_gives_pytorchs_result(torch, kind, is_replaced):
    batch, key_heads = 1 + (kind == "batch"), 2 if kind == "shared" else 4
    query = torch.randn(batch, 300, 4, 16).transpose(1, 2)
    key, value = torch.randn(batch, key_heads, 340, 16), torch.randn(batch, key_heads, 340, 8)
    mask = torch.ones(1, 1, 300, 340, dtype=torch.bool).tril(40)
    if kind in ("additive", "by head"):
        mask = torch.randn(1, 4 if kind == "by head" else 1, 300, 340).masked_fill(~mask, -1e38)
    options = {"attn_mask": mask, "scale": 0.3, "dropout_p": 0.0, "enable_gqa": kind == "shared"}
    attention = torch.nn.functional.scaled_dot_product_attention
    ours, theirs, products = by_both(attention, query, key, value, **options)
    torch.testing.assert_close(ours, theirs)
    assert bool(products) == is_replaced
