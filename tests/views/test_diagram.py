import pytest
from page.subjects import lesson, small
from rich.cells import cell_len

from tracer.errors import BadInput
from tracer.views.diagram import diagram
from tracer.views.output import to_string


def test_the_model_and_its_blocks(snapshot):
    drawing = to_string(diagram(small()))
    assert drawing == snapshot
    assert max(map(cell_len, drawing.splitlines())) <= 80


def test_one_module_in_chinese(snapshot):
    assert to_string(diagram(small(), "zh", only=["encoder.*.addnorm1"])) == snapshot


def test_generation_draws_the_repeated_decoder_once():
    assert 1 <= to_string(diagram(lesson("translate")[0], depth=1)).count("TransformerDecoder  decoder") <= 2


def test_a_glob_that_matches_no_module_is_refused():
    with pytest.raises(BadInput, match="Did you mean 'decoder'"):
        diagram(small(1), only=["decodr"])
