"""The model against numbers from the published code of Dive into Deep Learning."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tracer
from tracer.models import Transformer

DATA = Path(__file__).parents[1] / "data" / "d2l"
EXPECTED = load_file(DATA / "expected.safetensors")
INPUTS = [EXPECTED[name] for name in ("src", "tgt", "valid_lens")]


def book_model(quirks):
    model = Transformer(20, 8, 2, 16, 2, norm_shape=[8], quirks=quirks)
    model.load_state_dict(load_file(DATA / "weights.safetensors"))
    return model


def stepwise(model):
    src, tgt, valid_lens = INPUTS
    state = model.decoder.init_state(model.encoder(src, valid_lens), valid_lens)
    return torch.cat([model.decoder(token, state) for token in tgt.split(1, dim=1)], dim=1)


@pytest.mark.parametrize(
    ("quirks", "mode", "oracle"),
    [("d2l", "eval", "eval"), ("d2l", "train", "train"), (None, "eval", "train"), (None, "train", "train")],
)
def test_every_module_output_and_attention_weight(quirks, mode, oracle):
    trace = tracer.trace(book_model(quirks).train(mode == "train"), *INPUTS)
    entries = {key.partition("/")[2]: value for key, value in EXPECTED.items() if key.startswith(f"{oracle}/")}
    assert len(entries) > 20
    for name, expected in entries.items():
        value = trace[name].value
        if value.ndim == 4:  # the book folds heads into the batch
            value = value.reshape(-1, *value.shape[2:])
        np.testing.assert_allclose(value, expected, atol=1e-5, rtol=0, err_msg=name)


@pytest.mark.parametrize(
    ("quirks", "oracle"),
    [
        ("d2l", "stepwise/logits"),
        ("position-zero", "stepwise/logits"),
        ("cache-inputs", "train/decoder.dense"),
        (None, "train/decoder.dense"),
    ],
)
def test_token_by_token(quirks, oracle):
    torch.testing.assert_close(stepwise(book_model(quirks).eval()), EXPECTED[oracle], atol=1e-5, rtol=0)


def test_the_stacks_keep_folded_weights():
    model = book_model("d2l").eval()
    model(*INPUTS)
    kept = {
        "encoder.blks.block1.attention": model.encoder.attention_weights[1],
        "decoder.blks.block0.attention1": model.decoder.attention_weights[0][0],
        "decoder.blks.block1.attention2": model.decoder.attention_weights[1][1],
    }
    for path, weights in kept.items():
        torch.testing.assert_close(weights, EXPECTED[f"eval/{path}.attention:weights"], atol=1e-5, rtol=0)
