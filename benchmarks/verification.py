"""Complete verification of networks."""

import resource
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.networks import images, pretrained
from benchmarks.peers import timed
from rhobust import Threat, evaluate

#: For each instance of the competition.
SECONDS = 15
#: The mnistfc instances that α,β-CROWN decides in 40 s each on one core with plain branching, as recorded.
ALPHA_BETA_CROWN = {"fc_256x2": 28, "fc_256x4": 15, "fc_256x6": 12}
CIFAR_MEAN, CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)


def _instance(model, x, y, threat: Threat, verdict: str) -> dict:
    seconds, report = timed(partial(evaluate, model, x, y, threat, time_limit=SECONDS, progress=False))
    status = report.status[0]
    return {
        "instances": 1,
        "safe": status == "safe",
        "broken": status == "broken",
        "decided": status != "undecided",
        "decided in the competition": verdict != "unknown",
        "contradictions": (verdict, status) in (("attacked", "safe"), ("robust", "broken")),
        "seconds": seconds,
    }


def _totals(instances: pd.DataFrame) -> dict:
    decided = instances.seconds[instances.decided]
    times = {
        "median when decided, s": round(decided.median(), 2),
        "longest, s": round(instances.seconds.max(), 1),
    }
    return instances.drop(columns="seconds").sum().to_dict() | times


def vnncomp(folder: Path) -> pd.DataFrame:
    """The mnistfc instances of VNN-COMP 2021, one in each call with 15 s, against the competition's verdicts."""
    instances = {}
    for line in pd.read_csv(folder / "nets" / "mnistfc_vnncomp2021_verdicts.csv").itertuples():
        name = "fc_" + line.net.removesuffix(".onnx").rpartition("_")[2]
        subject = pretrained(folder, name), *images(folder, [line.test_index])
        instances[name, line.Index] = _instance(*subject, Threat(line.eps, bounds=(0, 1)), line.verdict)
    frame = pd.DataFrame(instances.values(), [name for name, _ in instances])
    rows = {name: _totals(part) for name, part in frame.groupby(level=0)} | {"all": _totals(frame)}
    peer = [*ALPHA_BETA_CROWN.values(), sum(ALPHA_BETA_CROWN.values())]
    return pd.DataFrame(rows.values(), list(rows)).assign(**{"decided by α,β-CROWN in 40 s": peer})


def vnncomp_resnet(folder: Path) -> pd.DataFrame:
    """The instances of VNN-COMP 2021 on its two-block residual network, from the ONNX file, with 15 s each."""
    mean, std = (
        np.broadcast_to(np.reshape(each, (3, 1, 1)), (3, 32, 32)) for each in (CIFAR_MEAN, CIFAR_STD)
    )
    threat = Threat(2 / 255, scale=1 / std, bounds=(-mean / std, (1 - mean) / std))
    with np.load(folder / "nets" / "cifar_resnet_2b_vnncomp2021.npz") as arrays:
        cases = zip((arrays["x"] / 255 - mean) / std, arrays["y"], arrays["verdict"], strict=True)
    path = folder / "nets" / "cifar_resnet_2b.onnx"
    instances = [_instance(path, x[None].astype(np.float32), [y], threat, verdict) for x, y, verdict in cases]
    return pd.DataFrame([_totals(pd.DataFrame(instances))], ["resnet_2b"])


def time_limits(folder: Path) -> pd.DataFrame:
    """The first 500 MNIST test images at ℓ∞ 0.03, by the time that a call is given. Memory is the peak so far."""
    (x, y), threat, rows = images(folder, slice(500)), Threat(0.03, bounds=(0, 1)), {}
    for name, limit in (("fc_256x2", None), ("fc_256x2", 2), ("fc_256x2", 120), ("fc_256x4", 20)):
        call = partial(evaluate, pretrained(folder, name), x, y, threat, time_limit=limit, progress=False)
        seconds, report = timed(call)
        counts = {status: np.sum(report.status == status) for status in ("safe", "broken", "undecided")}
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        rows[f"{name}, time_limit={limit}"] = counts | {"seconds": round(seconds, 1), "memory, MB": megabytes}
    return pd.DataFrame(rows.values(), list(rows))
