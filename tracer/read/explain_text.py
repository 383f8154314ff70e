"""An expression of a recipe, written out with its numbers as one would on a blackboard."""

import math
from typing import NamedTuple

import numpy as np

from ..ops.evaluate import Evaluator, Scope
from ..ops.formula import Expr
from ..text import say

ALL_TERMS = 8  # a fold with more terms shows only the largest
LARGEST_TERMS = 6

_TEST, _SUM, _PRODUCT, _POWER, _ATOM = range(5)
_INFIX = {
    **{"and": (" and ", _TEST), "or": (" or ", _TEST), "==": (" == ", _TEST), "!=": (" ≠ ", _TEST)},
    **{"<": (" < ", _TEST), "<=": (" ≤ ", _TEST), ">": (" > ", _TEST), ">=": (" ≥ ", _TEST)},
    **{"+": (" + ", _SUM), "-": (" − ", _SUM), "*": ("×", _PRODUCT), "/": (" / ", _PRODUCT)},
    **{"//": (" // ", _PRODUCT), "%": (" mod ", _PRODUCT), "^": ("^", _POWER)},
}


def numeral(value: float) -> str:
    """Whole numbers bare; others to four decimals, or with an exponent where that would hide them."""
    if math.isnan(value):
        return "NaN"
    size = abs(value)
    if size == math.inf:
        digits = "∞"
    elif size < 1e15 and size == int(size):
        digits = str(int(size))
    else:
        digits = f"{size:.4f}" if 1e-3 <= size < 1e5 else f"{size:.3e}"
    return f"−{digits}" if value < 0 else digits


class _Piece(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int, signed: bool = True) -> str:
        """In brackets if it binds less tightly than its place needs, or has a sign where none may stand."""
        bare = self.binding >= binding and (signed or not self.text.startswith("−"))
        return self.text if bare else f"({self.text})"


def _infix(sign: str, a: _Piece, b: _Piece) -> _Piece:
    symbol, binding = _INFIX[sign]
    if sign == "^":
        base = a.within(_ATOM, signed=False)
        return _Piece(base + {"2": "²", "3": "³"}.get(b.text, f"^{b.within(_ATOM, signed=False)}"), _POWER)
    if sign == "+" and b.binding > _SUM and b.text.startswith("−"):
        return _Piece(f"{a.within(_SUM)} − {b.text[1:]}", _SUM)
    # a / b×c could be read in two ways, and so could a chain of comparisons.
    left = a.within(binding + (binding == _TEST or (sign == "*" and " / " in a.text)))
    return _Piece(left + symbol + b.within(binding + 1, signed=binding == _TEST), binding)


class Writer:
    def __init__(self, evaluator: Evaluator, lang: str) -> None:
        self.evaluator, self.lang = evaluator, lang
        self.notes: list[str] = []  # those that were met on the way

    def write(self, expr: Expr, scope: Scope) -> str:
        return self._piece(expr, scope).text

    def _piece(self, expr: Expr, scope: Scope) -> _Piece:
        match expr:
            case ["note", key, inner]:
                self.notes.append(key)
                return self._piece(inner, scope)
            case ["if", condition, yes, no]:
                return self._piece(yes if self.evaluator.value(condition, scope) != 0 else no, scope)
            case ["fold", sign, variable, count, body]:
                return self._fold(sign, variable, count, body, scope)
            case [sign, a, b] if sign in _INFIX:
                return _infix(sign, self._piece(a, scope), self._piece(b, scope))
            case ["neg", inner]:
                return _Piece(f"−{self._piece(inner, scope).within(_PRODUCT, signed=False)}", _PRODUCT)
            case ["sqrt", inner]:
                return _Piece(f"√{self._piece(inner, scope).within(_ATOM, signed=False)}", _POWER)
            case [name, *operands] if name not in ("at", "number", "value", "rank"):
                return _Piece(f"{name}({', '.join(self.write(operand, scope) for operand in operands)})")
        return _Piece(numeral(float(self.evaluator.value(expr, scope))))

    def _fold(self, sign: str, variable: str, count: Expr, body: Expr, scope: Scope) -> _Piece:
        terms = np.concatenate([np.empty(0), *self.evaluator.terms(variable, count, body, scope)])
        shown = np.arange(len(terms))
        if len(terms) > ALL_TERMS:
            weight = {"max": terms, "min": -terms}.get(sign, np.abs(terms))
            shown = np.lexsort((-weight, ~np.isnan(weight)))[:LARGEST_TERMS]
        pieces = [self._piece(body, scope.bind(variable, place)) for place in shown]
        if len(rest := np.delete(terms, shown)):
            with np.errstate(all="ignore"):
                total = numeral(float(rest.prod() if sign == "*" else rest.sum()))
            key = "explain.remainder" if sign in _INFIX else "explain.others"
            pieces.append(_Piece(say(self.lang, key, count=len(rest), total=total)))
        if sign not in _INFIX:
            return _Piece(f"{sign}({', '.join(piece.text for piece in pieces)})")
        whole = pieces[0] if pieces else _Piece("1" if sign == "*" else "0")
        for piece in pieces[1:]:
            whole = _infix(sign, whole, piece)
        return whole
