"""Could these counts be honest shots of the predicted distributions?

Two tests share the false-alarm rate, and both are valid at any number of shots. An exact binomial test of every count,
with Bonferroni's correction, finds one problem that is far off. Likelihood ratios against a few fixed alternatives,
multiplied over the whole run, find a bias too small to show in any one problem. Their mean has expectation 1 under
honest shots, even when later problems depend on earlier results, so by Markov's inequality its inverse is a p-value.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from amplearn.backends.record import DeviceRecord
from amplearn.core.checks import Floats, Integers
from amplearn.core.errors import AmplearnError
from amplearn.qcircuits.distances import outcome_distance, policy_distance, with_invalid
from amplearn.qcircuits.problem import FAINT

_FLOOR = 1e-12  # what rounding may have turned into an exact zero
_STRENGTHS = 4.0 ** -np.arange(6)


@dataclass(frozen=True)
class ShotTest:
    """The sufficient statistics of both tests, which add up over calls."""

    cells: int = 0
    smallest_tail: float = 1.0
    log_ratios: tuple[float, ...] = ()

    @classmethod
    def of(cls, predicted: Floats, counts: Integers, shots: int) -> "ShotTest":
        """Test (rows, outcomes) counts; the shots that they leave over were invalid."""
        from scipy.special import bdtr

        chance = with_invalid(predicted) + _FLOOR
        chance /= chance.sum(axis=-1, keepdims=True)
        seen = np.concatenate([counts, shots - counts.sum(axis=-1, keepdims=True)], axis=-1)
        tails = 2 * np.minimum(bdtr(seen, shots, chance), bdtr(shots - seen, shots, 1 - chance))
        return cls(seen.size, float(tails.min(initial=1)), _log_ratios(chance, seen, shots))

    @classmethod
    def merge(cls, tests: Sequence["ShotTest"]) -> "ShotTest":
        """The test of all these counts together."""
        ratios = zip(*(test.log_ratios for test in tests if test.cells), strict=True)
        return cls(sum(t.cells for t in tests), min(t.smallest_tail for t in tests), tuple(map(sum, ratios)))

    @property
    def p_value(self) -> float:
        """An upper bound on the chance of counts this extreme."""
        if not self.cells:
            return 1.0
        log_mean = np.logaddexp.reduce(self.log_ratios) - np.log(len(self.log_ratios))
        return float(min(1, 2 * self.cells * self.smallest_tail, 2 * np.exp(-max(log_mean, 0))))


def _log_ratios(chance: Floats, seen: Integers, shots: int) -> tuple[float, ...]:
    """The alternatives tilt the chances, either way, towards "invalid", the first action or the likely outcomes."""
    position = np.arange(chance.shape[-1])
    ratios = []
    for feature in position == position[-1], position == 0, chance, np.log(chance):
        observed = (seen * feature).sum()
        for tilt in (*_STRENGTHS, *-_STRENGTHS):
            normaliser = np.vecdot(chance, np.exp(tilt * feature))
            ratios.append(float(tilt * observed - shots * np.log(normaliser).sum()))
    return tuple(ratios)


# The comparison of a circuit's result with the exact reference.
#
# It compares the unconditioned outcomes, each action and "invalid", of the same input, and splits the error into
# Trotter error, shot noise and the rest.


FALSE_ALARM_RATE = 1e-3  # for a whole run, however many problems and calls it has
ROUNDING = 1e-9


@dataclass(frozen=True)
class CrossCheck:
    """Errors are mean total variations over the outcomes, unless their names say otherwise."""

    problems: int
    ideal: bool
    """Whether the backend is noiseless, so that a mismatch is a failure. Under noise it is a measurement."""
    total_error: float
    trotter_error: float
    shot_noise: float
    other_error: float
    """What Trotter error and shot noise do not explain: a device's noise, or a fault."""
    policy_error: float
    """The mean total variation of the policy, over the problems that had a valid outcome."""
    worst_trotter_error: float
    """The largest Trotter error of a policy, among problems whose valid outcome has a chance of 1e-12 or more."""
    deviation: float | None
    """The largest gap between a simulated probability and the product formula's; None where only counts exist."""
    shot_test: ShotTest = field(repr=False)
    device: DeviceRecord | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        exact: Floats,
        predicted: Floats,
        *,
        ideal: bool,
        simulated: Floats | None = None,
        counts: Integers | None = None,
        shots: int | None = None,
        corrected: Floats | None = None,
    ) -> "CrossCheck":
        """Compare (rows, outcomes) tables. `predicted` is the NumPy product formula.

        Give the `simulated` probabilities, or raw `counts` of `shots`, or both. `corrected` is what the user is shown,
        if that is neither.
        """
        noise, test, observed = 0.0, ShotTest(), simulated
        if counts is not None and shots is not None:
            observed, test = counts / shots, ShotTest.of(predicted, counts, shots)
            noise = _expected_shot_noise(predicted if simulated is None else simulated, shots)
        observed = observed if corrected is None else corrected
        if observed is None:
            raise TypeError("A cross-check needs probabilities or counts.")
        if simulated is None:
            other = max(_mean(outcome_distance(observed, predicted)) - noise, 0)
        else:
            other = _mean(outcome_distance(simulated, predicted))
        trotter = policy_distance(predicted, exact)[exact.sum(axis=-1) >= FAINT]
        policy = policy_distance(observed, exact)
        return cls(
            problems=len(exact),
            ideal=ideal,
            total_error=_mean(outcome_distance(observed, exact)),
            trotter_error=_mean(outcome_distance(predicted, exact)),
            shot_noise=noise,
            other_error=other,
            policy_error=_mean(policy[~np.isnan(policy)]),
            worst_trotter_error=float(np.nan_to_num(trotter, nan=1.0).max(initial=0)),
            deviation=None if simulated is None else float(np.abs(simulated - predicted).max(initial=0)),
            shot_test=test,
        )

    @classmethod
    def merge(cls, checks: Iterable["CrossCheck | None"]) -> "CrossCheck | None":
        """One verdict for a whole run, at the same false-alarm rate; None if nothing was checked."""
        parts = [check for check in checks if check is not None and check.problems]
        if not parts:
            return None
        sizes = [part.problems for part in parts]
        deviations = [part.deviation for part in parts if part.deviation is not None]
        devices = [part.device for part in parts if part.device is not None]
        means = {
            name: float(np.average([getattr(part, name) for part in parts], weights=sizes))
            for name in ("total_error", "trotter_error", "shot_noise", "other_error", "policy_error")
        }
        return cls(
            problems=sum(sizes),
            ideal=all(part.ideal for part in parts),
            worst_trotter_error=max(part.worst_trotter_error for part in parts),
            deviation=float(np.max(deviations)) if deviations else None,
            shot_test=ShotTest.merge([part.shot_test for part in parts]),
            device=DeviceRecord.merge(devices) if devices else None,
            **means,
        )

    @property
    def p_value(self) -> float:
        """A bound on the chance that honest shots stray this far from the product formula. 1 without shots."""
        return self.shot_test.p_value

    @property
    def deviates(self) -> bool:
        """Whether simulated probabilities differ from the product formula by more than rounding."""
        return self.deviation is not None and not self.deviation <= ROUNDING

    @property
    def passed(self) -> bool:
        """Whether Trotter error and shot noise explain the result."""
        return not self.deviates and self.p_value >= FALSE_ALARM_RATE

    @property
    def failed(self) -> bool:
        """Whether a noiseless backend did not pass."""
        return self.ideal and not self.passed

    def summary(self) -> str:
        """The verdict in a sentence or two."""
        problems = f"{self.problems:,} circuit{'s' * (self.problems != 1)}"
        if self.device is not None and self.device.few_shots:
            return (
                f"Cross-check of {problems}, at too few shots each to measure a policy: Trotter error "
                f"{self.trotter_error:.2%}; together the shots show {'no ' * self.passed}device noise "
                f"(p = {self.p_value:.2g})."
            )
        if not self.ideal:
            return (
                f"Cross-check of {problems} under noise: the policy is off by {self.policy_error:.2%} on average. "
                f"Outcomes are off by {self.total_error:.2%} (Trotter {self.trotter_error:.2%}, "
                f"shots {self.shot_noise:.2%}, device {self.other_error:.2%})."
            )
        evidence = [] if self.deviation is None else [f"largest deviation from NumPy {self.deviation:.0e}"]
        if self.worst_trotter_error > ROUNDING:
            evidence.append(f"Trotter error at most {self.worst_trotter_error:.2%}")
        if self.shot_test.cells:
            evidence.append(f"shot noise p = {self.p_value:.2g}, failing below {FALSE_ALARM_RATE:g}")
        return f"Cross-check {'passed' if self.passed else 'FAILED'} on {problems}: {'; '.join(evidence)}."


class MismatchError(AmplearnError):
    """A noiseless simulator returned probabilities that the circuit should not give."""

    status = 1

    def __init__(self, check: CrossCheck) -> None:
        super().__init__(check)
        self.check = check

    def __str__(self) -> str:
        return (
            f"{self.check.summary()} This is a fault in amplearn, Qiskit or Aer, so the result is withheld. "
            "Use the reference backend, and report it with the output of `amplearn check`."
        )


def _mean(values: Floats) -> float:
    return float(values.mean()) if values.size else 0.0


def _expected_shot_noise(outcomes: Floats, shots: int) -> float:
    """The mean total variation of honest frequencies, by de Moivre's mean absolute deviation of a binomial."""
    from scipy.special import gammaln, xlog1py, xlogy

    chance = np.clip(with_invalid(outcomes), 0, 1 - 1e-15)
    above = np.floor(shots * chance) + 1
    ways = gammaln(shots + 1) - gammaln(above) - gammaln(shots - above + 1)
    return _mean(np.exp(ways + xlogy(above, chance) + xlog1py(shots - above + 1, -chance)).sum(axis=-1) / shots)
