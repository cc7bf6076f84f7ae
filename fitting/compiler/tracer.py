"""The tracer: an array-like that records a model's arithmetic as a graph, so that it can be compiled."""

import hashlib
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from amplearn.agents.choice.model import DECKS
from amplearn.agents.choice.parts import Value, softmax
from amplearn.core.errors import InputError

# Every recorded operation comes down to these. A truth value is 1.0 or 0.0.
PRIMITIVES: tuple[str, ...] = ("add", "subtract", "multiply", "divide", "less", "less_equal", "equal")
PRIMITIVES += ("negative", "absolute", "sqrt", "exp", "log", "sin", "cos", "where")


@dataclass(frozen=True, eq=False)
class Node:
    """One number: a primitive of other nodes, or an input (no arguments). `sources` are the kinds of input it needs."""

    operation: str
    arguments: tuple["Node | float", ...]
    sources: frozenset[str]


Term = Node | float


def compute(operation: str, arguments: Sequence[Value]) -> Value:
    """A primitive, in NumPy."""
    with np.errstate(all="ignore"):
        return np.asarray(getattr(np, operation)(*arguments), dtype=float)


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


class Graph:
    """Nodes in the order they were made. Equal expressions share a node, and constants are worked out at once."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[str, tuple[Term, ...]], Node] = {}
        self.exponents: set[Term] = set()  # powers to which a payoff is raised

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes.values())

    def digest(self, results: Iterable[Term]) -> str:
        """A hash of the expressions for `results`, whatever the names, the order and the place of the code."""
        hashes: dict[Term, str] = {}
        for node in self.nodes:
            hashes[node] = _hash(node.operation, *(hashes.get(term, term) for term in node.arguments))
        return _hash(*(hashes.get(term, term) for term in results))

    def input(self, name: str, source: str) -> Node:
        return self._nodes.setdefault((name, ()), Node(name, (), frozenset([source])))

    def apply(self, operation: str, *terms: Term) -> Term:
        nodes = [term for term in terms if isinstance(term, Node)]
        if not nodes:
            return float(compute(operation, terms))
        match operation, terms:
            case "where", (float(condition), yes, no):
                return yes if condition else no
            case ("add" | "subtract", (term, 0)) | ("add", (0, term)) | ("multiply", (term, 1) | (1, term)):
                return term
        sources = frozenset().union(*(node.sources for node in nodes))
        return self._nodes.setdefault((operation, terms), Node(operation, terms, sources))


def _refuse(what: str) -> NoReturn:
    raise InputError(f"A choice model cannot use {what}. docs/choice-models.md lists what the engine can compile.")


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """One term, or one for each deck, that behaves as an array with decks on its last axis."""

    def __init__(self, graph: Graph, terms: Sequence[Term]) -> None:
        self.graph, self.terms = graph, tuple(terms)

    def for_each_deck(self, value: Value) -> tuple[Term, ...]:
        """The terms of `value`, which is traced or a plain number, with a shared one repeated."""
        terms = self._terms(value)
        return terms * (DECKS // len(terms))

    def _terms(self, value: Value) -> tuple[Term, ...]:
        if isinstance(value, Traced):
            return value.terms
        if np.size(value) != 1:
            _refuse("an array of constants: make it a state, which `start` gives as a list of four")
        return (float(np.asarray(value).item()),)

    def _apply(self, operation: str, *values: Value) -> "Traced":
        width = max(len(self._terms(value)) for value in values)
        columns = zip(*(self.for_each_deck(value)[:width] for value in values), strict=True)
        return Traced(self.graph, [self.graph.apply(operation, *terms) for terms in columns])

    def decks(self) -> list["Traced"]:
        """Each term on its own."""
        return [Traced(self.graph, [term]) for term in self.terms]

    def _power(self, base: Value, exponent: Value) -> Value:
        if not isinstance(exponent, Traced):
            if exponent == 0.5:
                return np.sqrt(base)
            if exponent in range(-16, 17):
                product = reduce(operator.mul, [base] * abs(int(exponent)), 1.0)
                return product if exponent >= 0 else 1 / product
        elif not isinstance(base, Traced) and base > 0:
            return np.exp(exponent * np.log(base))
        if any(isinstance(term, Node) and "outcome" in term.sources for term in self._terms(base)):
            self.graph.exponents.update(self._terms(exponent))
        return np.exp(self._apply("where", exponent == 0, 0, exponent * self._apply("log", base)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *values: Value, **options: Any) -> Value:
        name = ufunc.__name__
        if options:
            _refuse("an update in place: write x = x + y for x += y")
        if method != "__call__" or name not in (*PRIMITIVES, "power", *_DERIVED):
            _refuse(f"np.{name}" if method == "__call__" else f"np.{name}.{method}")
        if name == "power":
            return self._power(*values)
        return self._apply(name, *values) if name in PRIMITIVES else _DERIVED[name](*values)

    def __array_function__(self, function: Any, types: Any, values: Sequence[Value], options: dict[str, Any]) -> Value:
        name = function.__name__
        if name == "where":
            return self._apply(name, *values)
        if name == "clip" and len(values) == 3:
            return np.minimum(np.maximum(values[0], values[1]), values[2])
        if name not in _REDUCTIONS:
            _refuse(f"np.{name}")
        if len(values) != 1 or options != {"axis": -1, "keepdims": True}:
            _refuse(f"np.{name} except as np.{name}(x, axis=-1, keepdims=True)")
        return _REDUCTIONS[name](self.decks())

    def __bool__(self) -> NoReturn:
        _refuse("`if`, `and`, `or`, `min` or `max` on its values: use np.where, &, |, np.minimum or np.maximum")

    def __float__(self) -> NoReturn:
        _refuse("the math module or float() on its values: use NumPy's functions")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f"an array's .{name}: use NumPy's functions, or total(values) for a sum over decks")

    def __getitem__(self, index: object) -> NoReturn:
        _refuse("indexing: use of_chosen(values, chosen) or np.where(chosen, ...)")


_DERIVED: dict[str, Callable[..., Value]] = {
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "not_equal": lambda a, b: 1 - (a == b),
    "maximum": lambda a, b: np.where(a < b, b, a),
    "minimum": lambda a, b: np.where(b < a, b, a),
    "sign": lambda x: (x > 0) - (x < 0),
    "square": lambda x: x * x,
    "tanh": lambda x: 1 - 2 / (1 + np.exp(2 * x)),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log1p": lambda x: np.log(1 + x),
    "expm1": lambda x: np.exp(x) - 1,
    **dict.fromkeys(["invert", "logical_not"], lambda a: a == 0),
    **dict.fromkeys(["bitwise_and", "logical_and"], lambda a, b: (a != 0) * (b != 0)),
    **dict.fromkeys(["bitwise_or", "logical_or"], lambda a, b: 1 - (a == 0) * (b == 0)),
}
_REDUCTIONS: dict[str, Callable[[list[Value]], Value]] = {
    "sum": sum,
    "mean": lambda values: sum(values) / len(values),
    "max": lambda values: reduce(np.maximum, values),
    "min": lambda values: reduce(np.minimum, values),
}


@softmax.register
def _(values: Traced) -> Traced:
    """As 1 / sum_i exp(v_i - v_j). Only the chosen deck's is compiled, which then needs three exponentials."""
    decks = Traced(values.graph, values.for_each_deck(values)).decks()
    probabilities: list[Value] = [
        1 / (1 + sum(np.exp(other - own) for other in decks if other is not own)) for own in decks
    ]
    return Traced(values.graph, [each.terms[0] for each in probabilities])
