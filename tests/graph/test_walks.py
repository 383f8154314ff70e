import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tracer
from tracer import graph


@pytest.fixture(scope="module")
def steps():
    def run(x, y):
        a = x.exp()
        flat = a.T.contiguous().view(-1)
        aside = y.sin()
        ones = torch.ones_like(aside)
        cast = flat.type_as(aside)
        total = cast + ones
        return total

    trace = tracer.trace(run, torch.ones(2, 3), torch.ones(6, dtype=torch.float64))
    return {step.variable or step.name.lstrip(":"): step for step in trace.nodes if not step.is_alias}


def ops_of(found):
    return [step.op for step in found]


@given(st.lists(st.lists(st.integers(0, 5), max_size=3), min_size=6, max_size=6), st.integers(0, 5))
def test_reach_gives_each_node_once_and_nearest_first(edges, start):
    distance = {start: 0}
    for depth in range(6):
        distance = {end: depth + 1 for node in distance for end in edges[node]} | distance
    found = graph.reach([start, start], edges.__getitem__)
    assert sorted(found) == sorted(distance)
    assert [distance[node] for node in found] == sorted(distance.values())


def test_a_chain_ends_at_none_and_not_at_zero():
    assert graph.chain(2, lambda number: number - 1 if number > -1 else None) == [2, 1, 0, -1]


def test_an_operand_that_lends_only_its_shape_or_type_is_no_edge(steps):
    assert steps["aside"] in steps["ones"].sources and steps["aside"] in steps["cast"].sources
    assert graph.operands(steps["ones"]) == ()
    assert graph.operands(steps["cast"]) == (steps["flat"],)
    assert graph.descendants([steps["y"]], steps.values()) == {steps["y"], steps["aside"]}


def test_ancestors_are_in_order_and_include_where_the_walk_stops(steps):
    everything = ["input", "exp", "T", "contiguous", "view", "ones_like", "type_as", "add"]
    assert ops_of(graph.ancestors([steps["total"]])) == everything
    assert ops_of(graph.ancestors([steps["total"]], lambda step: step is not steps["flat"])) == everything[4:]


def test_between_leaves_out_its_start_and_side_branches(steps):
    assert ops_of(graph.between(steps["a"], steps["total"])) == ["T", "contiguous", "view", "type_as", "add"]
    assert graph.between(steps["aside"], steps["total"]) == []


def test_skip_views_stops_at_the_step_that_computed_the_values(steps):
    assert ops_of(graph.skip_views(steps["cast"])) == ["type_as", "view", "contiguous", "T", "exp"]
    assert graph.skip_views(steps["cast"], ("movement", "elementwise"))[-1] is steps["x"]
    assert graph.skip_views(steps["total"], ("elementwise",)) == [steps["total"]]
