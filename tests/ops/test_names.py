"""Operations' names stay in the table: all other code asks for a kind, a trait or an argument."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "tracer"
OPS = SOURCE / "ops"


def is_op(node, variables):
    """Return whether an expression gives an operation's name, or a part of it."""
    match node:
        case ast.Attribute(attr="op"):
            return True
        case ast.Name(name):
            return name in variables
        case ast.Subscript(value) | ast.NamedExpr(value=value) | ast.Call(ast.Attribute(value)):
            return is_op(value, variables)
        case ast.ListComp(item) | ast.SetComp(item) | ast.GeneratorExp(item):
            return is_op(item, variables)
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return any(is_op(item, variables) for item in items)
    return False


def is_literal(node, variables):
    """Return whether an expression is a string that the code spells out, or a collection of them."""
    match node:
        case ast.Constant(value):
            return isinstance(value, str)
        case ast.Name(name):
            return name.isupper() or name in variables
        case ast.Attribute(attr=name):
            return name.isupper()
        case ast.Tuple(items) | ast.List(items) | ast.Set(items) | ast.Dict(items) | ast.Call(ast.Name(), items):
            return any(is_literal(item, variables) for item in items)
        case ast.Starred(value) | ast.Subscript(value) | ast.Call(ast.Attribute(value)):
            return is_literal(value, variables)
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return is_literal(left, variables) or is_literal(right, variables)
    return False


def variables_of(scope, holds):
    """Return the variables of a function that are given a value which passes `holds`."""
    found = set()
    for node in ast.walk(scope):
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
            case ast.Assign([target], value) | ast.NamedExpr(target, value):
                pairs = [(target, value)]
            case ast.For(target, value) | ast.comprehension(target, value):
                pairs = [(target, value)]
            case _:
                continue
        found |= {target.id for target, value in pairs if isinstance(target, ast.Name) and holds(value, found)}
    return found


def compared(node):
    """Return the expressions that a node sets against each other."""
    match node:
        case ast.Compare(left, _, rest):
            return [left, *rest]
        case ast.Subscript(table, key) | ast.BinOp(table, ast.BitAnd(), key):
            return [table, key]
        case ast.Call(ast.Attribute(ast.Name("re")), args):
            return args
        case ast.Call(ast.Attribute(value, "startswith" | "endswith" | "get" | "isdisjoint" | "intersection"), args):
            return [value, *args[:1]]
        case ast.Match(subject, cases):
            values = (part for case in cases for part in ast.walk(case.pattern) if isinstance(part, ast.MatchValue))
            return [subject, *(part.value for part in values)]
        case ast.MatchClass(kwd_attrs=names) if "op" in names:
            return [ast.Attribute(attr="op"), *ast.walk(node.kwd_patterns[names.index("op")])]
    return []


def offending_lines(code):
    lines = set()
    for scope in ast.walk(ast.parse(code)):
        if isinstance(scope, ast.FunctionDef | ast.Lambda):
            names, literals = variables_of(scope, is_op), variables_of(scope, is_literal)
            for node in ast.walk(scope):
                sides = compared(node)
                others = [side for side in sides if not is_op(side, names)]
                if len(others) < len(sides) and any(is_literal(side, literals) for side in others):
                    lines.add(node.lineno)
    return sorted(lines)


def test_no_other_file_tests_an_operations_name():
    texts = {
        path: path.read_text("utf-8")
        for path in sorted(SOURCE.rglob("*.py"))
        if path not in (OPS / "table.py", OPS / "lookup.py")
    }
    places = [
        f"{path.relative_to(SOURCE.parent)}:{line}"
        for path, text in texts.items()
        if ".op" in text
        for line in offending_lines(text)
    ]
    assert not places, "Use ops.kind, ops.has or ops.arguments at:\n" + "\n".join(places)


@pytest.mark.parametrize(
    "body",
    [
        'step.op == "add"',
        '"add" != step.origin.op',
        'step.op not in ("add", *_PRODUCTS)',
        "step.op in _ROOTS + _LENGTHS",
        "step.op in names.SOFTMAX",
        'step.op in "add sub".split()',
        '"softmax" in step.op',
        'step.op.startswith("conv")',
        'step.op[:4] == "conv"',
        're.match("conv", step.op)',
        '{"add": 1}.get(step.op)',
        "_SIGNS[step.op]",
        '(step.op, step.member) == ("max", 1)',
        '{each.op for each in step.sources} & {"add"}',
        'name, size = step.op, step.size; name == "add"',
        'wanted = {"add"}; step.op in wanted',
        'match step.op, step.args:\n        case "add" | "sub", _: pass',
        'match step:\n        case Step(op="add"): pass',
    ],
)
def test_the_lint_finds(body):
    assert offending_lines(f"def f(step):\n    {body}")


@pytest.mark.parametrize(
    "body",
    [
        "step.op == other.op",
        'ops.kind(step) == "softmax"',
        'say("en", "key", op=step.op)',
        'step.name.partition("#")[0] == step.op',
        'counts[f"{prefix}:{step.op}"]',
    ],
)
def test_the_lint_allows(body):
    assert not offending_lines(f"def f(step):\n    {body}")
