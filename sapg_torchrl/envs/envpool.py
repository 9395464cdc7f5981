"""EnvPool's C++ envs."""

from typing import Any

import torch
from torch import Tensor

from sapg_torchrl import keys
from sapg_torchrl.envs import spaces
from sapg_torchrl.envs.seeding import spread
from sapg_torchrl.envs.simulator import Observation, ResetStyle, SimulatorEnv, SimulatorStep
from sapg_torchrl.errors import import_extra, require, suggest


class EnvPoolEnv(SimulatorEnv):
    """An EnvPool env by id, stepped synchronously.

    Args:
        env_id: One of `envpool.list_all_envs()`.
        num_envs: The number of envs.
        device: Where outputs go.
        seed: The pool's seed. `set_seed` builds a new pool, as EnvPool cannot be seeded again.
        **kwargs: For `envpool.make`.
    """

    def __init__(
        self,
        env_id: str,
        *,
        num_envs: int = 1,
        device: torch.device | str = "cpu",
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        envpool = import_extra("envpool", "envpool")
        known = envpool.list_all_envs()
        require(
            env_id in known,
            f"EnvPool has no env {env_id!r}.{suggest(env_id, known)} "
            "envpool.list_all_envs() gives the ids.",
        )
        options = envpool.make_spec(env_id).config._fields
        for name in kwargs:
            require(name in options, f"{env_id} has no option {name!r}.{suggest(name, options)}")
        require(
            kwargs.get("batch_size", num_envs) in (0, num_envs),
            "EnvPool's asynchronous mode is not supported: leave batch_size unset.",
        )
        spec = envpool.make_spec(env_id, **kwargs)
        super().__init__(
            num_envs=num_envs,
            observation_spec=spaces.observation_spec(spec.gymnasium_observation_space),
            action_spec=spaces.action_spec(spec.gymnasium_action_space),
            reset_style=ResetStyle.NEXT_STEP,
            device=device,
        )
        self._env_id, self._options = env_id, kwargs
        self._set_seed(seed)

    def _set_seed(self, seed: int | None) -> None:
        self.pool = import_extra("envpool", "envpool").make_gymnasium(
            self._env_id, num_envs=self.num_envs, seed=spread(seed or 0), **self._options
        )

    def _restart(self) -> Observation:
        return {keys.OBSERVATION: self.pool.reset()[0]}

    def _advance(self, action: Tensor) -> SimulatorStep:
        observation, reward, terminated, truncated, _ = self.pool.step(action.cpu().numpy())
        return SimulatorStep({keys.OBSERVATION: observation}, reward, terminated, truncated)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.pool.close()
        super().close(raise_if_closed=raise_if_closed)
