"""The late return under each setting of the critic, from hundreds of learners: how its defaults were chosen.

A compiled loop over Gymnasium's transition tables stands in for the agents, which would take hours. It has the Grover
learner's update, and the policy W^2 of the hopping walk on the star. `amplearn reproduce gym` measures the real agents.
"""

import itertools

import gymnasium
import numba
import numpy as np
import pandas as pd
from gymnasium.envs.registration import find_highest_version

TASKS = {  # the environment, its options, episodes, steps an episode, learners
    "firm": ("FrozenLake-v1", {"is_slippery": False}, 1000, 100, 50),
    "slippery": ("FrozenLake-v1", {}, 1000, 100, 300),
    "cliff": ("CliffWalking-v1", {}, 500, 200, 30),
    "taxi": (f"Taxi-v{find_highest_version(None, 'Taxi')}", {}, 1500, 200, 10),
}
STEP_SIZES, CRITIC_RATES = (0.06, 0.08, 0.1, 0.12, 0.15, 0.2), (0.1, 0.2, 0.3)


def _tables(name, options):
    """Each (state, action, branch)'s probability, arrival, reward and end; the masks; and the start's probabilities."""
    env = gymnasium.make(name, **options).unwrapped
    moves = np.zeros((env.observation_space.n, env.action_space.n, 3, 4))
    for state, action in np.ndindex(moves.shape[:2]):
        moves[state, action, : len(env.P[state][action])] = env.P[state][action]
    masks = [env.action_mask(state) for state in env.P] if name.startswith("Taxi") else np.ones(moves.shape[:2])
    return moves, np.array(masks, dtype=float), env.initial_state_distrib


@numba.njit
def _draw(weights, rng):
    left = rng.random() * weights.sum()
    for index, weight in enumerate(weights):
        if (left := left - weight) < 0:
            return index
    return weights.argmax()


@numba.njit
def _late_return(moves, masks, starts, episodes, limit, grover, step_size, rate, rng):
    memory, values, square, steps, late = np.ones(masks.shape), np.zeros(len(masks)), 0.0, 0, 0.0
    policy = np.empty(masks.shape[1])
    for episode in range(episodes):
        state = _draw(starts, rng)
        for _ in range(limit):
            row = memory[state]
            for action in range(len(row)):
                policy[action] = (row[action] + 1e-300 if grover else row[action] ** 2) * masks[state, action]
            action = _draw(policy, rng)
            _, arrival, reward, ended = moves[state, action, _draw(moves[state, action, :, 0], rng)]
            error = reward + 0.99 * (1 - ended) * values[int(arrival)] - values[state]
            values[state] += rate * error
            steps += 1
            square += (error**2 - square) * max(0.002, 1 / steps)
            signal = 0.4 * np.tanh(step_size * error / (0.4 * np.sqrt(square))) if square > 0 else 0.0
            if grover:
                row /= row.sum()
                k, own = 8**0.5 * np.sin(signal / 2), row[action]
                mean, half = signal / 2 + np.pi / 4, signal / 2 - np.pi / 4
                row *= (np.cos(half) - k * own) ** 2 + np.sin(half) ** 2
                row[action] = own * ((np.cos(mean) + k * (1 - own)) ** 2 + np.sin(mean) ** 2)
            else:
                row[action] = max(row[action] + signal, 0.01)
            late += reward * (episode >= 2 * episodes // 3)
            state = int(arrival)
            if ended:
                break
    return late / (episodes - 2 * episodes // 3)


def run() -> pd.DataFrame:
    """A row for each agent and setting, with each task's mean and standard error."""
    rows, rng = [], np.random.default_rng(0)
    tables = {task: _tables(*about[:2]) for task, about in TASKS.items()}
    for agent, step_size, rate in itertools.product(("grover", "squared"), STEP_SIZES, CRITIC_RATES):
        rows.append(row := {"agent": agent, "step_size": step_size, "critic_rate": rate})
        for task, (*_, episodes, limit, learners) in TASKS.items():
            setting = episodes, limit, agent == "grover", step_size, rate
            late = [_late_return(*tables[task], *setting, rng) for _ in range(learners)]
            row |= {task: np.mean(late), f"{task}_error": np.std(late, ddof=1) / np.sqrt(learners)}
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(run().to_string(index=False, float_format="{:.3f}".format))
