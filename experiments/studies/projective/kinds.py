"""The agents that the studies of the invasion game compare, and the rules under which the walks are measured."""

from collections.abc import Sequence
from typing import Any

from amplearn.agents.projective.base import ProjectiveAgent
from amplearn.agents.projective.classical import Classical
from amplearn.agents.projective.walks import Controlled, Hopping
from amplearn.core.errors import look_up
from amplearn.experiments.studies.projective.authors import LeakingControlled, LeakingHopping
from amplearn.experiments.studies.study import distinct

PAPER = "Katabarwa and Karimatari"
CLASSICAL, SQUARED = "classical", "squared"
WALKS = "hopping", "controlled"
KINDS = {CLASSICAL: "classical", SQUARED: "classical W²", "hopping": "hopping", "controlled": "controlled"}
RULES = {
    "default": "amplearn's defaults",
    "lost-turns": "lost turns",
    "first-peak": "first peak",
    "authors": "authors' leaking rule",
}
MARGIN = 0.01  # the least difference in efficiency that counts

_OPTIONS: dict[str, dict[str, Any]] = {"lost-turns": {"invalid": "lose"}, "first-peak": {"time": "first-peak"}}


def checked_rules(rules: Sequence[str]) -> list[str]:
    """The rules, each known and named once."""
    for rule in (listed := distinct("rules", rules)):
        look_up("rule", rule, RULES)
    return listed


def new_agent(kind: str, rule: str, damping: float = 0.0, decay: float = 0.0) -> ProjectiveAgent:
    """An untrained ensemble. `decay` is a rate on every qubit, or for the authors' hopping walk one of hops back."""
    if kind not in WALKS:
        return Classical(damping=damping, power=2 if kind == SQUARED else 1)
    if rule != "authors":
        return (Hopping if kind == "hopping" else Controlled)(damping=damping, decay=decay, **_OPTIONS.get(rule, {}))
    if kind == "hopping":
        return LeakingHopping(damping=damping, backward=decay)
    return LeakingControlled(damping=damping, decay=decay)
