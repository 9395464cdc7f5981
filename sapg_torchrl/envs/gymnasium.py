"""Gymnasium's vector envs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sapg_torchrl import keys
from sapg_torchrl.envs import spaces
from sapg_torchrl.envs.seeding import spread
from sapg_torchrl.envs.simulator import Observation, ResetStyle, SimulatorEnv, SimulatorStep
from sapg_torchrl.errors import UsageError, import_extra, require


class GymnasiumEnv(SimulatorEnv):
    """A Gymnasium env by id, or a `VectorEnv` in any of the three autoreset modes.

    Args:
        env: An id, "module:Id" included, or a `gymnasium.vector.VectorEnv`.
        num_envs: How many envs to make from an id.
        device: Where outputs go.
        seed: Seeds the next reset.
        render: Make the envs able to draw themselves.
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
        **kwargs: Any,
    ) -> None:
        gymnasium = import_extra("gymnasium", "gymnasium")
        if isinstance(env, str):
            drawing = {"render_mode": "rgb_array", "vectorization_mode": "sync"} if render else {}
            env = _make(gymnasium, env, num_envs, drawing | kwargs)
        require(
            isinstance(env, gymnasium.vector.VectorEnv),
            f"Expected an env id or a gymnasium VectorEnv, not {type(env).__name__}.",
        )
        modes = gymnasium.vector.AutoresetMode
        mode = modes(env.metadata.get("autoreset_mode", modes.NEXT_STEP))
        super().__init__(
            num_envs=env.num_envs,
            observation_spec=spaces.observation_spec(env.single_observation_space),
            action_spec=spaces.action_spec(env.single_action_space),
            reset_style=ResetStyle.NEXT_STEP if mode is modes.NEXT_STEP else ResetStyle.SAME_STEP,
            device=device,
        )
        self.vector_env = env
        self._resets_itself = mode is not modes.DISABLED
        self._next_seed = seed

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed = seed

    def _restart(self) -> Observation:
        seed, self._next_seed = self._next_seed, None
        observation, _ = self.vector_env.reset(seed=None if seed is None else spread(seed))
        return {keys.OBSERVATION: observation}

    def _advance(self, action: Tensor) -> SimulatorStep:
        env = self.vector_env
        given = action.cpu().numpy().astype(env.single_action_space.dtype, copy=False)
        observation, reward, terminated, truncated, info = env.step(given)
        done, final = terminated | truncated, None
        if self.reset_style is ResetStyle.SAME_STEP and done.any():
            if self._resets_itself:
                final = self._stack_finals(info.get("final_obs"), done)
            else:
                final = self._copy({keys.OBSERVATION: observation})
                observation, _ = env.reset(options={"reset_mask": done})
        return SimulatorStep({keys.OBSERVATION: observation}, reward, terminated, truncated, final)

    def _stack_finals(self, finals: Any, done: np.ndarray) -> Observation | None:
        """Batch `info["final_obs"]`, an object array that holds None for running envs."""
        if finals is None or getattr(finals, "dtype", None) != np.dtype(object):
            return None if finals is None else {keys.OBSERVATION: finals}
        utils = import_extra("gymnasium", "gymnasium").vector.utils
        space = self.vector_env.single_observation_space
        rows = finals[np.where(done, np.arange(len(done)), done.argmax())]
        batch = utils.create_empty_array(space, len(done))
        return {keys.OBSERVATION: utils.concatenate(space, list(rows), batch)}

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


def _make(gymnasium: Any, env_id: str, num_envs: int, kwargs: dict[str, Any]) -> Any:
    try:
        return gymnasium.make_vec(env_id, num_envs, **kwargs)
    except (gymnasium.error.Error, ImportError) as error:
        raise UsageError(f"Gymnasium cannot make {env_id!r}: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        if not kwargs:
            raise
        cause = str(error).partition(" was raised from")[0]
        raise UsageError(f"{env_id} refuses its options {kwargs}: {cause}") from error
