import pytest
import torch


@pytest.fixture
def set_precision():
    """Sets how one of Torch's kernels multiplies in single precision, until the test ends."""
    before = []

    def change(kernel, setting):
        before.append((kernel, kernel.fp32_precision))
        kernel.fp32_precision = setting

    yield change
    for kernel, setting in reversed(before):
        kernel.fp32_precision = setting


@pytest.fixture
def device(set_precision):
    """A CUDA GPU where there is one, in full single precision."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    for kernel in (torch.backends.cudnn.conv, torch.backends.cudnn.rnn):
        set_precision(kernel, "ieee")
    return torch.device("cuda")
