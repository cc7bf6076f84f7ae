"""The page of `amplearn reproduce li2020`."""

import pandas as pd

from amplearn.core.report import Report
from amplearn.experiments.reports.circuits import report_check
from amplearn.experiments.studies.li2020 import GROUPS, QUANTUM, Li2020
from amplearn.fitting.comparison.groups import rank_models
from amplearn.fitting.reports.comparison import (
    TITLES,
    gap_sentence,
    overview,
    ranking_figure,
    report_frequencies,
    report_tables,
    rows_of,
)
from amplearn.fitting.reports.people import report_failures


def _report_papers_method(report: Report, study: Li2020) -> None:
    report.section("By the paper's method")
    report.text(
        "The best fit to all trials but the last, then AICc and BIC, and random-effects selection on them. The "
        "authors' own fits are used for the controls and the pool, and new fits for all three groups."
    )
    ranking = study.papers_method
    for (fits, group), rows in ranking.groupby(["fits", "group"], sort=False):
        firsts = [
            f"by {TITLES[str(score)]}, {best['model'].iloc[0]} has the best mean and {commonest['model']} is the most "
            f"frequent ({commonest['frequency']:.2f})"
            for score, best in rows.groupby("score", sort=False)
            for commonest in [best.sort_values("frequency").iloc[-1]]
        ]
        report.finding(f"{str(group).capitalize()}, {fits} fits: {'; '.join(firsts)}.")
    top = ranking[ranking["rank"] <= 3].drop(columns=["people", "wins", "protected_exceedance"])
    report.table(None, top, "The first three of each ranking.", rows=30)
    report.table("papers_method", ranking, "All of them.", rows=0)
    keys = ["group", "subject", "model"]
    both = study.fits.merge(study.published[[*keys, "log_likelihood"]], on=keys, suffixes=("", "_published"))
    means = both.groupby(["group", "model"], sort=False)[["log_likelihood", "log_likelihood_published"]].mean()
    report.table("optima", means.reset_index(), "Mean log-likelihoods of the new and the published fits.", rows=30)
    report.table("fits", study.fits, "The new fits.", rows=0)


def _report_evidence(report: Report, study: Li2020) -> None:
    report.section("By evidence and held-out score")
    comparison, criteria = study.comparison, rank_models(study.fits)
    for gap in study.headline.itertuples():
        report.finding(f"{str(gap.group).capitalize()}, by {TITLES[str(gap.score)]}: {gap_sentence(gap)}")
    report.table("headline", study.headline, "The best quantum model against the best classical one.")
    for group in GROUPS:
        people = rows_of(comparison.ranking, group, "log_evidence")["people"].max()
        caption = f"The {group} (n = {people}): each mean less the leader's, with the paired 95% interval."
        report.figure(group, ranking_figure(comparison, group, criteria), caption)
    gaps = comparison.gaps
    quantum = gaps[(gaps["model"] == QUANTUM[0]) | (gaps["against"] == QUANTUM[0])]
    report.table(None, quantum[quantum["group"] == GROUPS[-1]], f"{QUANTUM[0]} against each model, pool.", rows=32)
    report_frequencies(report, comparison.ranking, list(GROUPS))
    means = overview(comparison.ranking)
    report.table(None, means[means["group"].isin(GROUPS)], "Means a person.", rows=60)
    report.table("priors", comparison.priors, "The stated and the narrow priors.", rows=0)
    report_tables(report, comparison)


def report_li2020(report: Report, study: Li2020) -> int:
    """The whole page, and the command's exit status."""
    _report_papers_method(report, study)
    _report_evidence(report, study)
    report.section("Through circuits")
    people = study.replay.subjects
    distance = (people["log_likelihood"] - people["exact_log_likelihood"]).abs().max()
    report.finding(
        f"{len(people)} fitted people were replayed, {len(study.replay.trials):,} trials in all. Their "
        f"log-likelihoods are within {distance:.1g} nats of the model's own."
    )
    status = report_check(report, study.replay.check)
    report.table("replay", people, "Each replayed person.", rows=0)
    unfitted = study.fits.loc[study.fits["log_likelihood"].isna(), ["subject", "model", "error"]]
    return max(status, report_failures(report, pd.concat([study.comparison.failures, unfitted]), "They are left out."))
