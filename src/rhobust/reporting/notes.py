"""What a reader must know, beside the verdict, to take the figures rightly."""

from rhobust._utils.errors import listing
from rhobust.reporting.controls import Controls
from rhobust.reporting.words import amount, counted, some
from rhobust.workflow.choice import FLEXIBLE, SIMPLE, Choice
from rhobust.workflow.findings import Findings

FAMILY_TITLES = {SIMPLE: "the linear model", FLEXIBLE: "trees"}


def on_findings(findings: Findings, controls: Controls) -> list[str]:
    """Warnings that the figures may mislead, each with its remedy."""
    notes = [
        f"{name!r} looks like a repeated identifier, and {share:.0%} of the held-out rows share theirs with "
        f"training rows. The figures may then be far too good for new ones: give {controls.group.format(column=name)}."
        for name, share in findings.repeated.items()
    ]
    if findings.outliers:
        worst, *others = findings.outliers
        remedy = controls.budget.format(column=worst.name, amount=f"{worst.fitting_budget:.3g}")
        notes.append(
            f"Outliers set the budget of {worst.name!r} to {amount(worst.budget)}, though most of its values lie "
            f"between {amount(worst.low)} and {amount(worst.high)}. State it yourself, such as {remedy}."
            + (f" The same goes for {listing((other.name for other in others), 5)}." if others else "")
        )
    if findings.identifiers:
        notes.append(
            f"These columns look like identifiers, which say nothing of new rows: {listing(findings.identifiers)}. "
            f"Leave them out with {controls.ignore}."
        )
    if findings.mostly_zero_one:
        notes.append(
            "Most features are 0 or 1, and a small radius does not flip them. If an attacker can, state it "
            f"with {controls.flips}."
        )
    return notes


def on_gaps(findings: Findings) -> list[str]:
    """What becomes of missing cells."""
    if not findings.gaps:
        return []
    return [
        f"There {'is' if sum(findings.gaps.values()) == 1 else 'are'} "
        f"{counted(sum(findings.gaps.values()), 'missing cell')}, in {some(findings.gaps, 4)}. The model sees that "
        "a cell is missing, and only a lie can change that."
    ]


def on_choice(choice: Choice) -> str:
    """What "auto" chose, and why."""
    chosen = FAMILY_TITLES[choice.kind]
    if choice.errors is None:
        return f"Chose {chosen} without a trial, which needs more rows and training on the worst case."
    other = SIMPLE if choice.kind == FLEXIBLE else FLEXIBLE
    own, rival = choice.errors[choice.kind], choice.errors[other]
    reason = "" if own < rival else " That is too close to call, and this kind suits such a threat."
    return (
        f"Chose {chosen} over {FAMILY_TITLES[other]}: {own:.1%} against {rival:.1%} in a trial on "
        f"{choice.rows:,} training rows.{reason if own != rival else ''}"
    )
