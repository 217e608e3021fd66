"""``python -m benchmarks DATA [NAME ...]``: print each table, and write the tables and plots to build/benchmarks."""

import argparse
import compileall
import os
import warnings
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import rhobust
from benchmarks import (
    attacks,
    boosting,
    certified_training,
    decisions,
    encoding,
    errors,
    large_files,
    networks,
    speed,
    theory,
    trees,
    verification,
)
from rhobust.reporting.style import BLUE, GREY, ORANGE, save, tidy

BENCHMARKS = {
    run.__name__: run
    for run in (
        *(errors.tables, errors.mnist_pairs, errors.several_classes, errors.spam, errors.table_networks),
        *(networks.training, networks.epoch, networks.evaluation),
        *(certified_training.bounds_training, certified_training.bounds_training_mnist),
        *(attacks.masked_gradients, attacks.black_box),
        *(verification.vnncomp, verification.vnncomp_resnet, verification.time_limits),
        *(decisions.false_alarms, decisions.auto, decisions.wild_files),
        *(trees.tree_verification, trees.tree_compilation),
        theory.verdicts,
        *(large_files.large_file, large_files.large_mixed_file),
        encoding.many_categories,
        *(boosting.boosted_tables, boosting.boosted_tables_l2, boosting.boosted_mnist),
        *(boosting.boosted_classes, boosting.boosting_fit),
        *(
            speed.linear_fit,
            speed.slow_corners,
            speed.linear_evaluation,
            speed.floor,
            speed.scale,
            speed.commands,
        ),
    )
}
OUT = Path("build/benchmarks")


def markdown(frame: pd.DataFrame) -> str:
    lines = [
        ["", *frame.columns],
        ["---"] * (frame.shape[1] + 1),
        *frame.astype(str).reset_index().to_numpy(),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(name: str, frame: pd.DataFrame) -> None:
    """Bars for the table suite's gains, and for any table of speeds."""
    figure = Figure(figsize=(8, 1 + 0.3 * len(frame)), layout="constrained")
    axes, frame = figure.subplots(), frame[::-1]
    if name == "tables":
        gains = frame.convex - frame.rhobust
        axes.barh(frame.index, gains, color=[BLUE if gain >= 0 else ORANGE for gain in gains])
        axes.set_xlabel("points of held-out robust error saved over convex training")
    elif "times faster" in frame:
        axes.bar_label(
            axes.barh(frame.index, frame["times faster"] - 1, left=1, color=BLUE),
            frame["times faster"],
            padding=3,
        )
        axes.axvline(1, color=GREY)
        axes.set(xscale="log", xlabel="times faster than the peer", xmargin=0.15)
    else:
        return
    tidy(axes)
    save(figure, OUT / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(BENCHMARKS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}; --help lists them")
    OUT.mkdir(parents=True, exist_ok=True)
    # pip has written the peers' bytecode, but a checkout may lack its own.
    compileall.compile_dir(rhobust.__path__[0], quiet=2)
    os.environ["PYTHONWARNINGS"] = "ignore"
    warnings.simplefilter("ignore")
    for name in arguments.names or BENCHMARKS:
        try:
            frame = BENCHMARKS[name](arguments.data)
        except (FileNotFoundError, ModuleNotFoundError) as lacking:
            print(f"{name}: skipped. {lacking}\n", flush=True)
            continue
        (OUT / f"{name}.md").write_text(markdown(frame), encoding="utf-8")
        plot(name, frame)
        print(f"{name}: {BENCHMARKS[name].__doc__}\n\n{markdown(frame)}", flush=True)


main()
