"""How far floating-point arithmetic can stray from exact arithmetic (Higham, 2002, chapter 3)."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

#: The relative error of a factor that Torch cuts short before it multiplies, by the name of the setting.
_CUT_FACTORS = {"tf32": 2.0**-10, "high": 2.0**-10, "bf16": 2.0**-7, "medium": 2.0**-7}
#: An error of e to this power is already no bound, and a larger one would overflow.
_MOST_EXPONENT = 50


@dataclass(frozen=True)
class Precision:
    """One kind of arithmetic. The default is exact.

    Attributes:
        unit: the relative error of one operation.
        tiny: its absolute error, where the result underflows.
        largest: the number above which it overflows.
        factor_unit: the relative error of each factor of a matrix product, as under TF32.
    """

    unit: float = 0.0
    tiny: float = 0.0
    largest: float = math.inf
    factor_unit: float = 0.0

    @classmethod
    def of(cls, dtype: torch.dtype, device: torch.device | None = None, kernel: str = "") -> "Precision":
        """That of ``dtype``. For the ``kernel`` "matmul" or "conv", as Torch is now set to run it on ``device``."""
        facts, factor_unit = torch.finfo(dtype), 0.0
        if kernel and device is not None and dtype == torch.float32:
            factor_unit = _factor_unit(device, kernel)
        return cls(facts.eps / 2, facts.tiny, facts.max, factor_unit)

    def gamma(self, operations: int) -> float:
        """The relative error after so many operations in a row: (1 + unit)ⁿ − 1."""
        return math.expm1(min(operations * math.log1p(self.unit), _MOST_EXPONENT))

    def of_sum(self, terms: int) -> float:
        """The error of a sum of so many products, in any order, as a share of the sum of their sizes."""
        return (1 + self.gamma(terms)) * (1 + self.factor_unit) ** 2 - 1


EXACT = Precision()


def _factor_unit(device: torch.device, kernel: str) -> float:
    """A convolution that its library does not take runs as a matrix product, so the coarser setting counts."""
    return max(_CUT_FACTORS.get(_setting(device, each), 0.0) for each in {kernel, "matmul"})


def _setting(device: torch.device, kernel: str) -> str:
    backends, on_gpu = torch.backends, device.type == "cuda"
    if kernel == "conv" and on_gpu and not backends.cudnn.enabled:
        return "ieee"
    if not hasattr(backends, "fp32_precision"):  # before Torch 2.9
        if kernel == "matmul":
            return torch.get_float32_matmul_precision()
        return "tf32" if on_gpu and backends.cudnn.allow_tf32 else "ieee"
    library = (backends.cuda if kernel == "matmul" else backends.cudnn) if on_gpu else backends.mkldnn
    return getattr(library, kernel).fp32_precision


@contextmanager
def direct_convolutions() -> Iterator[None]:
    """Switch off cuDNN and NNPACK, so that a convolution is a sum of its own products, as ``of_sum`` assumes.

    Both may use Winograd's method or the FFT, whose error at one output grows with inputs that it does not read.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.backends.nnpack.flags(enabled=False))
        # Its own ``flags`` would also reset cuDNN's other settings.
        stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False
        yield
