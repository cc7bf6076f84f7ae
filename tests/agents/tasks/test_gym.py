import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from amplearn.agents import Bandit, Grid, GymTask, Invasion, Iowa, make_env
from amplearn.core.errors import InputError
from amplearn.experiments.learning import learn


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "task",
    [Iowa(), Iowa(scheme=2), Iowa(scheme=3), Bandit(), Bandit(noise=1), Invasion(), Invasion(distractors=3), Grid()],
)
def test_built_in_tasks_pass_the_checker(task):
    check_env(make_env(task).unwrapped)


def test_an_environment_shows_where_its_episode_ended_and_why():
    env = make_env(Grid(maze=["S.G"], max_steps=3))
    env.reset(seed=0)
    env.step(1)
    observation, *rest, _ = env.step(1)
    assert (observation.tolist(), *rest) == ([0, 2], 1, True, False)
    env.reset()
    assert [env.step(0)[2:4] for _ in range(3)] == [(False, False), (False, False), (False, True)]


class Copying(gymnasium.Env):
    """Pays for an action that repeats the observation, in spaces that nest and do not start at 0."""

    def __init__(self):
        parts = {"level": spaces.Discrete(2, start=-1), "pair": spaces.MultiDiscrete([2, 1], start=[5, 7])}
        self.observation_space = spaces.Tuple([spaces.Dict(parts), spaces.MultiBinary(1)])
        self.action_space = self.observation_space

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed % 2**31)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        same = np.array_equal(*(spaces.flatten(self.action_space, value) for value in (action, self.shown)))
        return self.shown, float(same), True, False, {}


def test_tuple_percepts_and_actions():
    task = GymTask(env=Copying)
    assert task.spaces.percept_shape == task.spaces.action_shape == (2, 2, 1, 2)
    task.reset(60, seed=0)
    assert set(task.percept) == set(range(8))
    assert task.step(task.percept).reward.all()
    assert not task.step((task.percept + 1) % 8).reward.any()


@pytest.mark.parametrize("agent", ["classical", "hopping", "grover"])
def test_frozen_lake(agent):
    options = {"agents": 8, "episodes": 40, "env_options": {"is_slippery": False, "desc": ["SF", "HG"]}, "seed": 0}
    run, again = (learn(agent, "gym:FrozenLake-v1", **options) for _ in range(2))
    # Random actions reach the goal from the start with s = f / 2 and f = (s + 1) / 2, which is 1/3.
    assert run.summary["total_reward"].item() > 0.33
    assert run.episodes.equals(again.episodes)
    assert "efficiency" not in run.curve


def test_random_actions_on_frozen_lake_match_the_known_rate():
    options = {"env_options": {"is_slippery": False, "desc": ["SF", "HG"]}, "seed": 0}
    episodes = learn("random", "gym:FrozenLake-v1", agents=30, episodes=50, **options).episodes
    assert episodes["total_reward"].mean() == pytest.approx(1 / 3, abs=0.04)


def test_an_environment_without_a_time_limit_is_cut_off():
    run = learn("classical", "gym:CliffWalking-v1", agents=3, episodes=2, max_steps=12, rule="paper", seed=0)
    assert run.episodes["steps"].tolist() == [12, 12]
    assert run.agent.memory.weights.min() == run.agent.floor


@pytest.mark.parametrize(("env", "message"), [("FrozenLak-v1", "FrozenLake")])
def test_refusals(env, message):
    with pytest.raises(InputError, match=message):
        learn("classical", f"gym:{env}")
