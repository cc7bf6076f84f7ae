"""Two agents in the invasion game. The first is rewarded for matching the sign, the second for matching the first."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from amplearn.agents.base import Agent
from amplearn.agents.projective.base import ProjectiveAgent
from amplearn.agents.tasks.base import LOST, Outcome
from amplearn.agents.tasks.invasion import Invasion
from amplearn.agents.training import mean_and_error, train
from amplearn.backends import Backend, CrossCheck, get_backend
from amplearn.core.checks import Floats, Integers, Seed, count, number
from amplearn.core.errors import InputError, look_up
from amplearn.core.progress import track
from amplearn.experiments.studies.claims import CONTROL, Claim, Measured, Test
from amplearn.experiments.studies.ensembles import Ensemble, Record, curve_table
from amplearn.experiments.studies.projective.kinds import (
    CLASSICAL,
    KINDS,
    MARGIN,
    PAPER,
    RULES,
    SQUARED,
    WALKS,
    checked_rules,
    new_agent,
)
from amplearn.experiments.studies.study import Study, distinct, fixed_seed, is_exact, priced

_GAP = "the first agent's late efficiency minus the second's"
KEEPS_UP = Claim("keeps-up", "A second quantum agent learns as well as the first.", PAPER, _GAP, below=MARGIN)
LAGS = Claim("classical-lags", "A second classical agent learns less well than the first.", PAPER, _GAP, above=MARGIN)
CLAIMS = KEEPS_UP, LAGS


class Pair(NamedTuple):
    first: str
    second: str
    rule: str
    mode: int


class Member(NamedTuple):
    first: str
    second: str
    rule: str
    mode: int
    agent: str


class Lead(NamedTuple):
    """What the first agent saw and did, (trials, learners), and how well."""

    signs: Integers
    actions: Integers
    record: Record


class Played(NamedTuple):
    """Both agents' chances of matching the sign, and the second's of matching the first."""

    first: Record
    second: Record
    agreement: Record

    @property
    def gap(self) -> Floats:
        return np.asarray((self.first.late - self.second.late).mean(axis=0))


def _kinds(pair: str) -> tuple[str, str]:
    first, colon, second = str(pair).partition(":")
    if not colon:
        raise InputError(f'A pair names the first agent and the second, as in hopping:classical, but is "{pair}".')
    for kind in first, second:
        look_up("kind of agent", kind, KINDS)
    return first, second


def _lead(backend: Backend, ensemble: Ensemble, agent: Agent) -> Lead:
    task = Invasion()
    runner = ensemble.start(backend, task, agent)
    trials = ((one.percept, one.decision.action, one.efficiency) for one in islice(train(agent, task), ensemble.trials))
    signs, actions, efficiency = map(np.array, zip(*trials, strict=True))
    return Lead(signs, actions, Record(efficiency, runner.check))


def _follow(backend: Backend, ensemble: Ensemble, agent: ProjectiveAgent, lead: Lead, mode: int) -> Played:
    runner = replace(ensemble, seed=ensemble.seed + 1).start(backend, Invasion(), agent)
    efficiency, agreement = np.empty((2, ensemble.trials, ensemble.agents))
    for trial, (sign, first) in enumerate(zip(lead.signs, lead.actions, strict=True)):
        percept = sign if mode == 2 else first
        shown = percept != LOST  # in mode 1 the first agent's lost turn is the second's too
        percept = np.where(shown, percept, agent.memory.seen.argmax(axis=1))
        decision = agent.act(percept)
        action, policy = np.where(shown, decision.action, LOST), decision.policy * shown[:, None]
        agent.update(percept, action, Outcome(np.where(first == LOST, 0.0, action == first)))
        efficiency[trial] = policy[agent.learner, sign]
        agreement[trial] = policy[agent.learner, first] * (first != LOST)
    return Played(lead.record, Record(efficiency, runner.check), Record(agreement, None))


def _play(
    backend: Backend, ensemble: Ensemble, pairs: Collection[Pair], damping: float
) -> tuple[dict[Pair, Played], list[CrossCheck | None]]:
    """Nothing that the second agent does reaches the first, so each first agent runs once for all its pairs."""
    leads: dict[tuple[str, str], Lead] = {}
    games = {}
    for pair in track(pairs, "Pairs"):
        first = pair.first, pair.rule if pair.first in WALKS else "default"
        if first not in leads:
            leads[first] = _lead(backend, ensemble, new_agent(*first, damping))
        games[pair] = _follow(backend, ensemble, new_agent(pair.second, pair.rule, damping), leads[first], pair.mode)
    return games, [lead.record.check for lead in leads.values()] + [played.second.check for played in games.values()]


def _tests(games: dict[Pair, Played]) -> Iterator[Test]:
    for (first, second, rule, mode), played in games.items():
        when = f"{KINDS[second]} follows {KINDS[first]} in mode {mode}"
        if second == SQUARED:
            when, rule = when + f" ({RULES[rule]})" * (first in WALKS), CONTROL
        yield Test(LAGS if second == CLASSICAL else KEEPS_UP, when, Measured.mean(played.gap), rule)


def _row(pair: Pair, played: Played) -> dict[str, object]:
    row: dict[str, object] = pair._asdict()
    for name, record in zip(("first_efficiency", "second_efficiency", "agreement"), played, strict=True):
        row |= mean_and_error(name, record.late.mean(axis=0))
    return (
        row
        | mean_and_error("gap", played.gap)
        | dict(zip(("trials", "agents"), played.first.efficiency.shape, strict=True))
    )


def ps_interaction(
    *,
    pairs: Sequence[str] = ("classical:classical", "squared:squared", "hopping:hopping", "controlled:controlled"),
    modes: Sequence[int] = (1, 2),
    rules: Sequence[str] = ("default", "authors"),
    damping: float = 0.1,
    agents: int | None = None,
    trials: int | None = None,
    backend: str | Backend = "reference",
    shots: int | None = None,
    seed: Seed = None,
) -> Study:
    """Two agents in the 2 x 2 invasion game, of which the second is rewarded for matching the first.

    The tables are efficiency and curves. Both agents are scored against the sign.

    Parameters
    ----------
    pairs
        FIRST:SECOND, each one of classical, squared (the classical W^2 control), hopping and controlled.
    modes
        In mode 1 the second agent's percept is the first one's action. In mode 2 both see the sign.
    rules
        How the walks are measured: default, lost-turns, first-peak, or authors (which leaks the answer).
    damping
        Of both agents.
    agents
        Independent pairs for each setting. By default 60, and on circuits 16.
    trials
        By default 600, and on circuits 90.
    """
    backend = get_backend(backend)
    exact, damping = is_exact(backend), number("damping", damping, 0, 1)
    agents = (60 if exact else 16) if agents is None else agents
    ensemble = Ensemble(agents, (600 if exact else 90) if trials is None else trials, shots, fixed_seed(backend, seed))
    modes = [count("mode", mode, maximum=2) for mode in distinct("modes", modes)]
    settings = dict.fromkeys(
        Pair(*kinds, rule if set(kinds) & set(WALKS) else "default", mode)
        for rule, kinds, mode in product(checked_rules(rules), map(_kinds, distinct("pairs", pairs)), modes)
    )
    ensemble.check(len(settings))
    games, checks = priced(backend, lambda backend: _play(backend, ensemble, settings, damping))
    members = {
        Member(*pair, agent): record
        for pair, played in games.items()
        for agent, record in (("first", played.first), ("second", played.second))
    }
    return Study.of(
        CLAIMS,
        ensemble.hedged(_tests(games), members.values()),
        checks,
        efficiency=pd.DataFrame(_row(pair, played) for pair, played in games.items()),
        curves=curve_table(members),
    )
