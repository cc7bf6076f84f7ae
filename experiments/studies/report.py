"""A study's page: verdicts, figures, evidence and tables."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from amplearn.core.checks import Floats
from amplearn.core.report import Report
from amplearn.experiments.reports.circuits import report_check
from amplearn.experiments.studies.claims import CONFIDENCE, CONTROL, FAILS, HOLDS
from amplearn.experiments.studies.projective.kinds import RULES
from amplearn.experiments.studies.study import Study

Z95 = 1.96
_RULES = RULES | {CONTROL: "classical control", "formula": "product formula"}
_TONES: dict[frozenset[str], Literal["good", "bad"]] = {frozenset([HOLDS]): "good", frozenset([FAILS]): "bad"}


class Picture(NamedTuple):
    """A figure, the stem of its files, and its caption."""

    name: str
    figure: Figure
    caption: str


def shades(number: int) -> Floats:
    """Colours for the rising values of a setting, (number, 4)."""
    return np.asarray(colormaps["viridis"](np.linspace(0, 0.85, number)))


def lettered(axes: Iterable[Axes], titles: Iterable[str]) -> None:
    """Title panels as (a), (b) and so on."""
    for index, (panel, title) in enumerate(zip(axes, titles, strict=True)):
        panel.set_title(f"({chr(ord('a') + index)}) {title}", loc="left", fontsize="medium")


def shared_legend(figure: Figure, columns: int) -> None:
    """One legend under all panels, with each label once."""
    entries = {
        label: mark for panel in figure.axes for mark, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False)


def _verdicts(report: Report, study: Study) -> None:
    for statement, own in study.claims.groupby("statement", sort=False):
        lines = [f"{statement} [{own['source'].iloc[0]}]"]
        for verdict, rules in own.groupby("verdict", sort=False)["rule"]:
            where = "verdict" if set(own["rule"]) == {"default"} else ", ".join(_RULES.get(r, r) for r in rules)
            lines.append(f"  {where}: {verdict}")
        kinds = frozenset(own.loc[own["rule"] != CONTROL, "verdict"])
        report.finding("\n".join(lines), _TONES.get(kinds, "neutral"))


def report_study(
    report: Report, study: Study, about: str, pictures: Iterable[Picture], captions: Mapping[str, str]
) -> int:
    """Add all of a study, with `captions` for its tables, and return the exit status."""
    report.text(about)
    report.section("Claims")
    _verdicts(report, study)
    report.section("Figures")
    for picture in pictures:
        report.figure(*picture)
    report.section("Evidence")
    report.text(
        f"A claim holds under a condition if the {CONFIDENCE:.0%} interval of its measure, from low to high, lies"
        " inside the predicted range. It fails if the interval lies outside, and is otherwise unresolved. Intervals are"
        " not adjusted for the number of tests. Columns that end in error are standard errors."
    )
    report.table("claims", study.claims, "The verdicts above. The statements are paraphrases.", rows=0)
    report.table(None, study.claims[["claim", "statement", "measure"]].drop_duplicates(), "What was measured.")
    report.table("evidence", study.evidence, "Each measurement.", rows=len(study.evidence))
    report.section("Tables")
    for name, table in study.tables.items():
        report.table(name, table, captions[name], rows=50 if len(table) <= 50 else 5)
    if study.check is None:
        report.text("The backend ran no circuit, so it has no cross-check.")
        return 0
    return report_check(report, study.check)
