"""Text to ``Expr``. Python's parser gives the syntax tree; nothing in it is ever run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from numbers import Real

from rhobust._utils.errors import InputError, choices
from rhobust.losses.expression import ONE, PI, TWO, ZERO, Expr, T, call, const
from rhobust.losses.numeric import constant_value

MAX_LENGTH = 1000
MAX_DEPTH = 40
MAX_POWER = 100
MAX_NODES = 2000  # after functions such as abs, which repeat their argument, are written out

_exp, _log = partial(call, "exp"), partial(call, "log")

_UNARY: dict[str, Callable[[Expr], Expr]] = {
    **{name: partial(call, name) for name in ("exp", "log", "tanh", "atan", "sin", "cos", "erf")},
    "abs": lambda u: call("max", u, -u),
    "arctan": partial(call, "atan"),
    "cosh": lambda u: (_exp(u) + _exp(-u)) / TWO,
    "expm1": lambda u: _exp(u) - ONE,
    "ln": _log,
    "log10": lambda u: _log(u) / _log(const(10)),
    "log1p": lambda u: _log(ONE + u),
    "log2": lambda u: _log(u) / _log(TWO),
    "relu": lambda u: call("max", ZERO, u),
    "sigmoid": lambda u: ONE / (ONE + _exp(-u)),
    "sinh": lambda u: (_exp(u) - _exp(-u)) / TWO,
    "softplus": lambda u: _log(ONE + _exp(u)),
    "sqrt": lambda u: u ** const(0.5),
}
FUNCTIONS = sorted([*_UNARY, "clip", "max", "min", "pow"])
_NAMES = {"t": T, "pi": PI, "e": _exp(ONE)}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def syntax_tree(text: str) -> ast.expr:
    """The syntax tree of ``text``, in which ``^`` means a power."""
    if not isinstance(text, str):
        raise InputError(f"A formula is text such as 'max(0, 1 - t)', not {text!r}.")
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula is too long: {len(text)} characters, and the limit is {MAX_LENGTH}.")
    try:
        return ast.parse(" ".join(text.replace("^", "**").replace("−", "-").split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "it is nested too deeply")
        raise InputError(
            f"Cannot read the formula {text[:80]!r}: {reason}. Write it like 'max(0, 1 - 2*t)'."
        ) from None


def parse(text: str, parameters: Mapping[str, float] | None = None) -> Expr:
    """The function of ``t`` that ``text`` writes down, with ``parameters`` put in."""
    tree = syntax_tree(text)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names = dict(_NAMES)
    for name, value in (parameters or {}).items():
        if name == "t" or name in FUNCTIONS:
            raise InputError(f"{name!r} cannot name a parameter: formulas already give it a meaning.")
        if name not in used:
            raise InputError(f"The parameter {name!r} does not occur in the formula {text!r}.")
        names[name] = _number(value, name)
    return _build(tree, names, depth=0)


def parse_in_parameter(text: str, parameters: Mapping[str, float], varied: str, t: float) -> Expr:
    """A formula at one margin ``t``, as a function of one of its parameters."""
    names = _NAMES | {name: _number(value, name) for name, value in parameters.items()}
    return _build(syntax_tree(text), names | {"t": const(t), varied: T}, depth=0)


def _number(value: object, name: str) -> Expr:
    if isinstance(value, bool) or not (isinstance(value, Real) and value < 1e100 and not value <= -1e100):
        raise InputError(f"{name} must be a finite number below 1e100 in size, not {str(value)[:40]}.")
    return const(float(str(value)) if "/" not in str(value) else float(value))  # a float32 0.1 means 0.1 too


def _build(node: ast.expr, names: Mapping[str, Expr], depth: int) -> Expr:
    if depth > MAX_DEPTH:
        raise InputError(f"The formula is nested too deeply: the limit is {MAX_DEPTH} levels.")
    build = partial(_build, names=names, depth=depth + 1)
    match node:
        case ast.Constant(value):
            return _number(value, "A constant in a formula")
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Name(name):
            raise InputError(
                f"Unknown name {name!r} in the formula. The margin is t; "
                f"a parameter needs a value, such as {name}=0.5."
            )
        case ast.UnaryOp(ast.USub(), operand):
            return -build(operand)
        case ast.UnaryOp(ast.UAdd(), operand):
            return build(operand)
        case ast.BinOp(left, ast.Pow(), right):
            return _power(build(left), build(right))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](build(left), build(right))
        case ast.Call(ast.Name(name), args, []):
            result = _function(name, [build(arg) for arg in args])
            if _nodes(result) > MAX_NODES:
                raise InputError("The formula is nested too deeply to be written out. Simplify it.")
            return result
    raise InputError(
        f"{ast.unparse(node)[:60]!r} is not allowed in a formula. "
        f"Use numbers, t, + - * / **, and {', '.join(FUNCTIONS)}."
    )


def _function(name: str, args: list[Expr]) -> Expr:
    if name not in FUNCTIONS:
        raise InputError(f"Unknown function {name!r} in the formula. {choices(name, FUNCTIONS)}")
    if name in ("min", "max") and len(args) >= 2:
        if len(args) > MAX_DEPTH:
            raise InputError(f"{name} takes at most {MAX_DEPTH} arguments.")
        return reduce(partial(call, name), args)
    if name == "clip" and len(args) == 3:
        return call("min", args[2], call("max", args[1], args[0]))
    if name == "pow" and len(args) == 2:
        return _power(*args)
    if name in _UNARY and len(args) == 1:
        return _UNARY[name](args[0])
    raise InputError(f"The formula gives {name} the wrong number of arguments ({len(args)}).")


def _power(base: Expr, exponent: Expr) -> Expr:
    result = base**exponent
    if not _degree(result) <= MAX_POWER:
        raise InputError(f"The formula holds a power that is too large: the limit is {MAX_POWER}.")
    return result


def _degree(f: Expr) -> float:
    """The product of the exponents along the worst chain of powers."""
    inner = max((_degree(arg) for arg in f.args[: 1 if f.op == "pow" else None]), default=1.0)
    if f.op != "pow":
        return inner
    exponent = abs(constant_value(f.args[1]))
    return inner * max(1.0, exponent) if math.isfinite(exponent) else math.inf


def _nodes(f: Expr) -> int:
    return 1 + sum(map(_nodes, f.args))
