"""An ``Expr`` in floating point, on NumPy arrays and Torch tensors, safe from overflow."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, namespace
from rhobust.losses.expression import ONE, TWO, ZERO, Expr, call, const, derivative

#: The argument at which exp saturates in double and in single precision, some way short of overflow.
LARGEST_EXP_64, LARGEST_EXP_32 = 700.0, 80.0


class Program:
    """A function and its first derivatives as one list of array operations, with shared parts done once."""

    def __init__(self, *outputs: Expr) -> None:
        self._slots: dict[Expr, int] = {}
        self._steps: list[tuple[str, Any]] = []
        self._outputs = [self._add(output) for output in outputs]

    def _add(self, f: Expr) -> int:
        if f not in self._slots:
            step = (f.op, [self._add(arg) for arg in f.args]) if f.varies else ("const", constant_value(f))
            self._slots[f] = len(self._steps)
            self._steps.append(step)
        return self._slots[f]

    def __call__(self, t: Array) -> list[Array]:
        xp = namespace(t)
        values: list[Any] = []
        with np.errstate(all="ignore"):
            for op, args in self._steps:
                if op in ("t", "const"):
                    values.append(t if op == "t" else args)
                else:
                    values.append(_apply(xp, t, op, *[values[i] for i in args]))
        results = (values[slot] for slot in self._outputs)
        return [xp.full_like(t, value) if type(value) is float else value for value in results]


@lru_cache(maxsize=256)
def program(f: Expr, with_slope: bool = False) -> Program:
    """The program that gives ``[f(t)]`` or ``[f(t), f'(t)]``."""
    safe = stable(f)
    return Program(safe, derivative(safe)) if with_slope else Program(safe)


@lru_cache(maxsize=4096)
def constant_value(f: Expr) -> float:
    """The value of an expression without ``t``; NaN where it has none."""
    if f.op == "pi":
        return math.pi
    if f.op == "const":
        return float(f.value) if abs(f.value) < 1e308 else math.inf if f.value > 0 else -math.inf
    args = [np.float64(constant_value(arg)) for arg in f.args]
    with np.errstate(all="ignore"):
        return float(_apply(np, args[0], f.op, *args))


def _apply(xp: Any, like: Array, op: str, *args: Any) -> Array:
    a, b = args[0], args[-1]
    match op:
        case "add":
            return a + b
        case "mul":
            return a * b
        case "div":
            return a / b
        case "pow":
            return a**b
        case "min":
            return xp.minimum(a, b)
        case "max":
            return xp.maximum(a, b)
        case "exp":  # saturates, so that a ratio or a minimum of huge terms stays finite
            return xp.exp(xp.minimum(a, LARGEST_EXP_64 if like.dtype == xp.float64 else LARGEST_EXP_32))
        case "logaddexp":
            return xp.maximum(a, b) + xp.log1p(xp.exp(-abs(b if type(a) is float and a == 0 else a - b)))
        case "pick":
            above, x, y = args[0] > args[1], args[2], args[3]
            if type(x) is type(y) is float and type(above) is not bool:  # ten times faster than `where`
                return xp.astype(above, like.dtype) * (x - y) + y
            return xp.where(above, x, y)
        case "erf":
            from scipy.special import erf

            return erf(a) if xp is np else a.erf()
    return getattr(xp, op)(a)


@lru_cache(maxsize=4096)
def stable(f: Expr) -> Expr:
    """``f`` with ratios, powers and logarithms of exponentials worked out on their logarithms."""
    if not f.varies or not f.args:
        return f
    if f.op == "log" and f.args[0].holds("exp") and (inner := logarithm(f.args[0])):
        return inner
    if f.op == "add" and (logistic := _as_logistic(*f.args) or _as_logistic(*f.args[::-1])):
        return stable(logistic)
    risky = f.op in ("div", "pow") or (f.op == "mul" and all(arg.varies for arg in f.args))
    if risky and f.holds("exp"):
        if whole := logarithm(f):
            return call("exp", whole)
        if f.op == "div" and not f.args[0].varies and logarithm(f.args[1]):
            return f.args[0] * stable(ONE / f.args[1])
    args = [stable(arg) for arg in f.args]
    return args[0] * (ONE / args[1]) if f.op == "div" and not args[1].varies else call(f.op, *args)


def _as_logistic(level: Expr, rest: Expr) -> Expr | None:
    """c ± c·tanh(u) as 2c/(1 + exp(∓2u)), whose tail does not cancel."""
    factor, wave = rest.args if rest.op == "mul" else (ONE, rest)
    if level.op != "const" or wave.op != "tanh" or factor not in (level, -level):
        return None
    return TWO * level / (ONE + call("exp", const(-2 if factor == level else 2) * wave.args[0]))


@lru_cache(maxsize=4096)
def logarithm(f: Expr) -> Expr | None:
    """log f, if the form of ``f`` shows that it is positive."""
    if not f.varies:
        return ZERO if f == ONE else call("log", f) if constant_value(f) > 0 else None
    if f.op == "exp":
        return stable(f.args[0])
    if f.op not in ("add", "mul", "div", "pow") or not (a := logarithm(f.args[0])):
        return None
    if f.op == "pow":
        return f.args[1] * a
    if not (b := logarithm(f.args[1])):
        return None
    return call("logaddexp", a, b) if f.op == "add" else a + b if f.op == "mul" else a - b
