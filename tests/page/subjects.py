"""Traces for the page's tests, and a way to read a page without a browser."""

import base64
import json
import re
import zlib
from functools import cache

import numpy as np
import torch
from torch import nn

import tracer
from tracer.models import Transformer
from tracer.run.execute import execute_all
from tracer.scenario.loader import load_scenario

SOURCE, TARGET = ["the", "red", "cat", "<pad>"], ["<bos>", "le", "chat"]


@cache
def lesson(name):
    return execute_all(load_scenario(name))


def small(layers=2, source=SOURCE, train=False):
    torch.manual_seed(0)
    model = Transformer(11, 12, 2, 10, layers, dropout=0.3).train(train)
    inputs = torch.randint(11, (2, len(source))), torch.randint(11, (2, 3)), torch.tensor([3, 2])
    with tracer.record(model, labels={"src": [source] * 2, "tgt": [TARGET] * 2}) as trace:
        model(*inputs)
    return trace


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def of(function, x):
    return tracer.trace(Function(function), x)


def inflate(text):
    return zlib.decompress(base64.b64decode(text))


def index_of(html):
    return json.loads(inflate(re.search(r'id="index">([^<]*)', html)[1]))


def unpack(packed, item):
    """What a page holds of a value, and the part of the original that this should be."""
    place = packed.places[item]
    chunk, offset, count, kind = packed.arrays[place["array"]]
    width = np.dtype(kind).itemsize
    planes = np.frombuffer(inflate(packed.chunks[chunk]), np.uint8, count * width, offset)
    flat = planes.reshape(width, count).T.copy().view(kind).ravel()
    kept = [range(each) if isinstance(each, int) else each for each in place.get("kept", item.value.shape)]
    strides = [stride * width for stride in place["strides"]]
    held = np.lib.stride_tricks.as_strided(flat, [len(each) for each in kept], strides)
    return held, item.value.read()[np.ix_(*(np.array(each, int) for each in kept))]
