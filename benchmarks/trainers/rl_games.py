"""rl-games' PPO, with the same network as ours."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from rl_games.common import env_configurations, vecenv
from rl_games.common.ivecenv import IVecEnv
from rl_games.torch_runner import Runner
from torch import Tensor

from benchmarks.workloads import ITERATIONS, Job, Noise


class _NoiseEnv(IVecEnv):
    def __init__(self, sim: Noise) -> None:
        self.sim = sim

    def get_env_info(self) -> dict[str, Box]:
        size = self.sim.job.workload
        return {
            "observation_space": Box(-np.inf, np.inf, (size.observations,)),
            "action_space": Box(-1.0, 1.0, (size.actions,)),
        }

    def reset(self) -> Tensor:
        return self.sim.observe()

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, dict]:
        return *self.sim.step(actions), {}


def train(job: Job, sim: Noise) -> None:
    """Run the job."""
    size = job.workload
    network: dict[str, Any] = {"separate": False}
    if size.lstm:
        network["rnn"] = {"name": "lstm", "units": size.lstm, "layers": 1}
        network["rnn"] |= {"before_mlp": True, "layer_norm": True}
    run(
        _NoiseEnv(sim),
        mlp=list(size.mlp),
        network=network,
        device=job.device,
        num_actors=size.envs,
        horizon_length=size.horizon,
        seq_length=size.horizon,
        minibatch_size=size.envs * size.horizon // size.minibatches,
        mini_epochs=size.epochs,
        max_epochs=ITERATIONS,
        torch_compile=job.compile,
        mixed_precision=job.precision == "bf16",
    )


def run(
    env: IVecEnv, *, mlp: list[int], network: dict, log_std: float = 0, seed: int = 1, **config: Any
) -> None:
    """Train on `env`, with this project's defaults wherever `config` says nothing."""
    vecenv.register("BENCHMARK", lambda *_, **__: env)
    env_configurations.register("benchmark", {"vecenv_type": "BENCHMARK"})
    plain = {"name": "default"}
    gaussian = {
        **dict.fromkeys(("mu_activation", "sigma_activation"), "None"),
        "mu_init": plain,
        "sigma_init": {"name": "const_initializer", "val": log_std},
        "fixed_sigma": True,
    }
    switched_on = ("normalize_input", "normalize_value", "normalize_advantage", "clip_value")
    defaults = {
        **dict.fromkeys((*switched_on, "truncate_grads", "ppo"), True),
        **dict.fromkeys(("name", "env_name"), "benchmark"),
        "print_stats": False,
        "reward_shaper": {"scale_value": 1},
        "gamma": 0.99,
        "tau": 0.95,
        "learning_rate": 3e-4,
        "lr_schedule": "adaptive",
        "schedule_type": "standard",
        "kl_threshold": 0.016,
        "grad_norm": 1.0,
        "e_clip": 0.2,
        "entropy_coef": 0.0,
        "critic_coef": 4.0,
        "bounds_loss_coef": 1e-4,
    }
    layers = {"units": mlp, "activation": "elu", "initializer": plain}
    body = {"name": "actor_critic", "mlp": layers, "space": {"continuous": gaussian}}
    runner = Runner()
    if not config.get("mixed_precision"):
        torch.set_float32_matmul_precision("highest")  # Its runner turns TF32 on.
    params = {
        "seed": seed,
        "algo": {"name": "a2c_continuous"},
        "model": {"name": "continuous_a2c_logstd"},
        "network": body | network,
        "config": defaults | config,
    }
    runner.load({"params": params})
    runner.run({"train": True})
