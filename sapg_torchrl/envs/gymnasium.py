"""Gymnasium's vector envs."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl.data import Unbounded

from sapg_torchrl import keys
from sapg_torchrl.envs import spaces
from sapg_torchrl.envs.seeding import spread
from sapg_torchrl.envs.simulator import Observation, ResetStyle, SimulatorEnv, SimulatorStep
from sapg_torchrl.errors import UsageError, import_extra, require
from sapg_torchrl.rows import where_rows
from sapg_torchrl.specs import choices


class GymnasiumEnv(SimulatorEnv):
    """A Gymnasium env by id, or a `VectorEnv` in any of the three autoreset modes.

    An "action_mask" in its infos, or in a Dict observation, is passed on to the policy.

    Args:
        env: An id, "module:Id" included, or a `gymnasium.vector.VectorEnv`.
        num_envs: How many envs to make from an id.
        device: Where outputs go.
        seed: Seeds the next reset.
        render: Make the envs able to draw themselves.
        nonterminal_key: A flag in the infos that marks an ending as a time-out, not a terminal
            state, whatever the env calls it.
        **kwargs: For `gymnasium.make_vec`, which passes on to the env what is not its own.
    """

    def __init__(
        self,
        env: Any,
        *,
        num_envs: int = 1,
        device: torch.device | str = "cpu",
        seed: int | None = None,
        render: bool = False,
        nonterminal_key: str | None = None,
        **kwargs: Any,
    ) -> None:
        gymnasium = import_extra("gymnasium", "gymnasium")
        if isinstance(env, str):
            drawing = {"render_mode": "rgb_array", "vectorization_mode": "sync"} if render else {}
            kwargs = drawing | kwargs
            with explaining_refusals(env, kwargs):
                env = gymnasium.make_vec(env, num_envs, **kwargs)
        require(
            isinstance(env, gymnasium.vector.VectorEnv),
            f"Expected an env id or a gymnasium VectorEnv, not {type(env).__name__}.",
        )
        modes = gymnasium.vector.AutoresetMode
        mode = modes(env.metadata.get("autoreset_mode", modes.NEXT_STEP))
        observed = spaces.observation_spec(env.single_observation_space)
        action = spaces.action_spec(env.single_action_space)
        # Only a reset shows whether there is a mask.
        classes = sum(choices(action))
        if masked := classes > 0 and _find_mask(*env.reset()) is not None:
            observed[keys.ACTION_MASK] = Unbounded((classes,), dtype=torch.bool)
        super().__init__(
            num_envs=env.num_envs,
            observation_spec=observed,
            action_spec=action,
            reset_style=ResetStyle.NEXT_STEP if mode is modes.NEXT_STEP else ResetStyle.SAME_STEP,
            device=device,
        )
        self.vector_env = env
        self._resets_itself = mode is not modes.DISABLED
        self._next_seed, self._nonterminal_key = seed, nonterminal_key
        self._observed, self._classes = observed[keys.OBSERVATION], classes if masked else 0

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed = seed

    def _restart(self) -> Observation:
        seed, self._next_seed = self._next_seed, None
        return self._filed(*self.vector_env.reset(seed=None if seed is None else spread(seed)))

    def _restart_some(self, chosen: Tensor) -> Observation:
        require(
            hasattr(self.vector_env.unwrapped, "env_fns"),
            "This vector env cannot end some episodes early. Make it with "
            "task.kwargs.vectorization_mode=sync, or drop algo.stagger or the transform's limit.",
        )
        return self._filed(*self.vector_env.reset(options={"reset_mask": chosen.cpu().numpy()}))

    def _advance(self, action: Tensor) -> SimulatorStep:
        env, given = self.vector_env, action.cpu().numpy()
        dtype = env.single_action_space.dtype
        # Only a Tuple has no dtype.
        raw, reward, terminated, truncated, info = env.step(
            tuple(given.T) if dtype is None else given.astype(dtype, copy=False)
        )
        done, observation, final = terminated | truncated, self._filed(raw, info), None
        if self._nonterminal_key is not None:
            flags = [
                x.get(self._nonterminal_key, False) for x in (info, info.get("final_info", {}))
            ]
            terminated, truncated = terminated & ~np.logical_or(*flags), done
        if self.reset_style is ResetStyle.SAME_STEP and done.any():
            if self._resets_itself:
                final = self._stack_finals(info.get("final_obs"), done)
            else:
                final = self._copy(observation)
                first = self._copy(self._filed(*env.reset(options={"reset_mask": done})))
                ended = self._column(done, torch.bool)
                observation = {key: where_rows(ended, first[key], final[key]) for key in final}
        return SimulatorStep(observation, reward, terminated, truncated, final)

    def _filed(self, observation: Any, info: dict[str, Any]) -> Observation:
        filed = {keys.OBSERVATION: spaces.named(observation, self._observed)}
        if self._classes:
            filed[keys.ACTION_MASK] = self._mask(_find_mask(observation, info))
        return filed

    def _mask(self, given: Any) -> np.ndarray:
        """Return `[N, classes]`. An env that gave no mask has no legal class, which allows all."""
        nothing = np.zeros(self._classes, bool)
        if given is None:
            return np.tile(nothing, (self.num_envs, 1))
        if isinstance(given, tuple):
            given = np.concatenate(given, -1)
        elif given.dtype == object:
            given = np.stack([nothing if row is None else np.hstack(row) for row in given])
        require(
            given.size == self.num_envs * self._classes,
            f"The env's action_mask has {given.size // self.num_envs} flags, but its action has "
            f"{self._classes} classes in all. Give one flag for each, in order.",
        )
        return given.reshape(self.num_envs, -1)

    def _stack_finals(self, finals: Any, done: np.ndarray) -> Observation | None:
        """Batch `info["final_obs"]`, an object array that holds None for running envs."""
        if finals is None or getattr(finals, "dtype", None) != np.dtype(object):
            return None if finals is None else self._filed(finals, {})
        utils = import_extra("gymnasium", "gymnasium").vector.utils
        space = self.vector_env.single_observation_space
        rows = finals[np.where(done, np.arange(len(done)), done.argmax())]
        batch = utils.create_empty_array(space, len(done))
        return self._filed(utils.concatenate(space, list(rows), batch), {})

    def render(self) -> np.ndarray:
        env = self.vector_env
        require(env.render_mode == "rgb_array", "The env was not made with render=True.")
        return env.envs[0].render() if hasattr(env, "envs") else env.render()[0]

    @property
    def render_fps(self) -> float:
        return self.vector_env.metadata.get("render_fps", 30.0)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.vector_env.close()
        super().close(raise_if_closed=raise_if_closed)


def _find_mask(observation: Any, info: dict[str, Any]) -> Any:
    within = observation.get(keys.ACTION_MASK) if isinstance(observation, dict) else None
    return info.get(keys.ACTION_MASK, within)


@contextlib.contextmanager
def explaining_refusals(env_id: str, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Turn the errors of making an env into ones that name its id or its options."""
    unknown = import_extra("gymnasium", "gymnasium").error.Error
    try:
        yield
    except (unknown, ImportError) as error:
        raise UsageError(f"Gymnasium cannot make {env_id!r}: {error}") from error
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        if not kwargs:
            raise
        cause = str(error).partition(" was raised from")[0]
        raise UsageError(f"{env_id} refuses its options {kwargs}: {cause}") from error
