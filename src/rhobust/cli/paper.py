"""``rhobust paper``."""

from pathlib import Path
from typing import Annotated, Any

from rhobust.cli import options as opt
from rhobust.cli.commands import Option
from rhobust.cli.output import Json, print_json, print_table, progress, say
from rhobust.cli.sets import TableFile
from rhobust.io.exports import check_table_name, write_table

_TITLES = {"unit_circle": "Table 1(a): Unit Circle", "segments": "Table 1(b): Segments"}
_FIGURES, _VERDICTS = ("adversarial_risk", "surrogate_risk", "angle"), ("calibrated", "consistent")
_WORDS = {True: "yes", False: "no", None: "undecided"}


def paper(
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Write Figures 2 and 3 here as PNG and PDF, and Table 1 as CSV and LaTeX."
        ),
    ] = None,
    samples: Annotated[int | None, Option(help="Use Monte Carlo, as the paper does with 10000000.")] = None,
    seed: Annotated[int, Option(type=opt.SEEDS, help="Decides all samples.")] = 0,
    table_file: TableFile = None,
    json: Json = False,
) -> None:
    """Reproduce the experiments of Awasthi et al. (NeurIPS 2021), beside the published figures."""
    opt.check_outputs([table_file], [])
    check_table_name(table_file)
    with progress() as step:
        from rhobust.theory.experiments.reproduction import reproduce

        result = reproduce(samples, seed)
        if out:
            out.mkdir(parents=True, exist_ok=True)
        step("Computing Table 1")
        summary = result.to_dict()
        for path in filter(None, (table_file, out and out / "table1.csv", out and out / "table1.tex")):
            write_table(path, _table_1(summary))
        if out:
            step("Drawing Figures 2 and 3")
            from rhobust.reporting.paper import draw_boundaries, draw_sample_sizes
            from rhobust.reporting.style import save

            for name, figure in (
                ("figure2", draw_boundaries(result)),
                ("figure3", draw_sample_sizes(result)),
            ):
                for kind in ("png", "pdf"):
                    save(figure, out / f"{name}.{kind}")
    if json:
        return print_json(summary)
    method = f"Monte Carlo on {samples:,} samples" if samples else "quadrature"
    say(f"Computed by {method}; the paper's figures are in brackets.")
    for case, title in _TITLES.items():
        _print_case(
            f"{title}, where the best adversarial risk is {result.best[case][0]:.4f}",
            summary[case],
            result.estimator[case],
        )
    say(
        "",
        "The paper calls the ramp calibrated. It is so only where ‖x‖ = 1: "
        "see `rhobust audit 'ramp(0.2)' --plain --radius 0.1`.",
        "rhobust's row is the default estimator's true risk, as a mean over ten samples.",
        f"Table 1 and Figures 2 and 3 are in {out}." if out else "Give --out DIR to draw Figures 2 and 3.",
    )


def _print_case(title: str, rows: dict[str, dict[str, Any]], own: dict[str, Any]) -> None:
    lines = [["loss", "adversarial risk", "surrogate risk", "angle", "calibrated", "consistent"]]
    for name, row in rows.items():
        figures = [_beside(row, key) for key in _FIGURES]
        lines.append([name, *figures, *(_WORDS[row[key]] for key in _VERDICTS)])
    lines.append(
        [f"rhobust on {own['rows']:,} samples", f"{own['adversarial_risk']:.4f}", "", f"{own['angle']:.4f}"]
    )
    print_table(title, lines)
    for name, row in rows.items():
        if "angle_range" in row:
            (low, high), worst = row["angle_range"], row["worst_minimizer_risk"]
            say(
                f"Every angle in [{low:.3f}, {high:.3f}] minimises {name}; the worst has adversarial risk {worst:.3f}."
            )


def _table_1(summary: dict[str, Any]) -> list[list[str]]:
    """Both halves as one table, with each published figure in a column of its own."""
    names = [key.replace("_", " ") for key in _FIGURES]
    lines = [["distribution", "loss", *names, *_VERDICTS, *(f"published {name}" for name in names)]]
    for case in _TITLES:
        for loss, row in summary[case].items():
            own, published = (
                [_figure(source[key]) for key in _FIGURES] for source in (row, row["published"])
            )
            lines.append(
                [case.replace("_", " "), loss, *own, *(_WORDS[row[key]] for key in _VERDICTS), *published]
            )
    return lines


def _figure(value: float | None) -> str:
    return "" if value is None else f"{round(value, 4) + 0.0:.4f}"


def _beside(row: dict[str, Any], key: str) -> str:
    published = _figure(row["published"][key])
    return _figure(row[key]) + (published and f" ({published})")
