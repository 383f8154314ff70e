"""The model against PyTorch's own layers, and at its edges."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tracer.models import (
    DecoderBlock,
    DotProductAttention,
    EncoderBlock,
    MultiHeadAttention,
    PositionalEncoding,
    PositionWiseFFN,
    Transformer,
)


def copy_attention(ours, theirs):
    for name in ("weight", "bias"):
        fused = torch.cat([getattr(layer, name) for layer in (ours.W_q, ours.W_k, ours.W_v)])
        getattr(theirs, f"in_proj_{name}").data = fused.detach()
    theirs.out_proj.load_state_dict(ours.W_o.state_dict())


def copy_rest(ours, theirs):
    theirs.linear1.load_state_dict(ours.ffn.dense1.state_dict())
    theirs.linear2.load_state_dict(ours.ffn.dense2.state_dict())
    for name, addnorm in ours.named_children():
        if name.startswith("addnorm"):
            nn.init.normal_(addnorm.ln.weight)
            nn.init.normal_(addnorm.ln.bias)
            getattr(theirs, name.removeprefix("add")).load_state_dict(addnorm.ln.state_dict())


sizes = st.integers(1, 5)


@given(batch=sizes, length=sizes, heads=sizes, head_dim=st.integers(2, 4))
def test_encoder_block_equals_torch(batch, length, heads, head_dim):
    width = heads * head_dim
    ours = EncoderBlock(width, heads, 12, use_bias=True).double()
    theirs = nn.TransformerEncoderLayer(width, heads, 12, dropout=0, batch_first=True).double()
    copy_attention(ours.attention, theirs.self_attn)
    copy_rest(ours, theirs)
    x, lengths = torch.randn(batch, length, width).double(), torch.randint(1, length + 1, (batch,))
    padding = torch.arange(length) >= lengths[:, None]
    torch.testing.assert_close(ours(x, lengths), theirs(x, src_key_padding_mask=padding))


@given(batch=sizes, length=sizes, source=sizes, heads=sizes)
def test_decoder_block_equals_torch(batch, length, source, heads):
    width = heads * 3
    ours = DecoderBlock(width, heads, 12, use_bias=True).double().eval()
    theirs = nn.TransformerDecoderLayer(width, heads, 12, dropout=0, batch_first=True).double()
    copy_attention(ours.attention1, theirs.self_attn)
    copy_attention(ours.attention2, theirs.multihead_attn)
    copy_rest(ours, theirs)
    x, memory = torch.randn(batch, length, width).double(), torch.randn(batch, source, width).double()
    lengths = torch.randint(1, source + 1, (batch,))
    future, padding = torch.ones(length, length).triu(1).bool(), torch.arange(source) >= lengths[:, None]
    expected = theirs(x, memory, tgt_mask=future, memory_key_padding_mask=padding)
    torch.testing.assert_close(ours(x, memory, lengths), expected)


@pytest.mark.parametrize("shape", [(2, 4, 3), (2, 2, 4, 3)])
def test_lengths_per_query_and_masks_equal_torch(shape):
    q, k, v = torch.randn(3, *shape)
    lengths = torch.tensor([[1, 2, 3, 4], [4, 1, 1, 2]])
    mask = (torch.arange(4) < lengths[..., None]).reshape(2, *[1] * (len(shape) - 3), 4, 4)
    expected = nn.functional.scaled_dot_product_attention(q, k, v, mask)
    torch.testing.assert_close(DotProductAttention()(q, k, v, lengths), expected)
    torch.testing.assert_close(DotProductAttention()(q, k, v, mask=mask), expected)


def test_a_length_of_zero_gives_zeros_and_finite_gradients():
    q = torch.randn(2, 3, 4, requires_grad=True)
    attention = DotProductAttention()
    out = attention(q, q, q, torch.tensor([0, 2]))
    out.sum().backward()
    assert not out[0].any()
    assert not attention.attention_weights[0].any()
    assert q.grad.isfinite().all()
    torch.testing.assert_close(out[1:], attention(q[1:], q[1:], q[1:], torch.tensor([2])))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float16, 0.02), (torch.bfloat16, 0.2)])
def test_other_dtypes_agree_with_float32(dtype, tolerance):
    model = Transformer(11, 8, 2, 16, 2).eval()
    inputs = torch.randint(11, (3, 5)), torch.randint(11, (3, 4)), torch.tensor([5, 2, 0])
    expected, logits = model(*inputs), model.to(dtype)(*inputs)
    assert logits.dtype == dtype
    torch.testing.assert_close(logits.float(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("width", [4, 5])
def test_positional_encoding_follows_the_formula(width):
    encoding = PositionalEncoding(width)(torch.zeros(1, 2, width), start=4998)[0]
    for row, position in enumerate((4998, 4999)):
        for column in range(width):
            angle = position / 10000 ** (column // 2 * 2 / width)
            assert encoding[row, column] == pytest.approx((math.cos if column % 2 else math.sin)(angle), abs=1e-6)


def test_the_inner_dropout_acts_in_train_mode_only():
    ffn, x = PositionWiseFFN(4, 64, 4, dropout=0.5), torch.ones(1, 4)
    assert not torch.equal(ffn(x), ffn(x))
    assert torch.equal(ffn.eval()(x), ffn.dense2(ffn.dense1(x).relu()))


def test_bad_arguments_say_what_to_do():
    with pytest.raises(ValueError, match=r"24 features do not split into 5 heads\. Try 3, 4 or 6"):
        MultiHeadAttention(24, 5)
    with pytest.raises(ValueError, match="no quirk 'd21'"):
        Transformer(5, 4, 2, 4, 1, quirks="d21")
    with pytest.raises(ValueError, match="the batch has 2 samples"):
        EncoderBlock(4, 2, 4)(torch.ones(2, 3, 4), torch.tensor([1, 2, 3]))
