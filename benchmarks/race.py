"""Wall time to a fixed return on EnvPool's HalfCheetah-v4, start-up included."""

import importlib.resources
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import OmegaConf

from benchmarks.measure import child_environment

TARGET = 3000
MAX_FRAMES = 1_500_000

# The same settings in each trainer's words: on top of our preset, and of rl-games' for this task.
OURS = ("algo.lr=5e-4", "algo.max_lr=1e-2", "algo.target_kl=0.016", "algo.clip_value=null")
THEIRS = {
    "config": {
        "num_actors": 192,
        "horizon_length": 32,
        "minibatch_size": 768,
        "schedule_type": "standard",
        "kl_threshold": 0.016,
    },
    "network": {
        "separate": True,
        "mlp": {"units": [64, 64], "initializer": {"name": "default"}},
        "space": {
            "continuous": {
                "mu_init": {"name": "orthogonal_initializer", "gain": 0.01},
                "sigma_init": {"val": -0.7},
            }
        },
    },
}
_LOG = "metrics.jsonl"


def race(trainer: str, seed: int, device: str) -> tuple[float, int] | None:
    """Return the seconds and frames until training episodes average `TARGET`, or None if never."""
    command = ["-m", __name__, str(seed), device, trainer]
    if not trainer.startswith("rl_games"):
        options = [
            *OURS,
            f"algo={trainer}",
            f"seed={seed}",
            f"device={device}",
            f"max_frames={MAX_FRAMES}",
        ]
        command = ["-m", "sapg_torchrl", "train", "task=HalfCheetah-v4", "run_dir=.", *options]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        start, log = time.perf_counter(), Path(folder, _LOG)
        where = {"cwd": folder, "env": child_environment(), "stdout": output, "stderr": output}
        with subprocess.Popen([sys.executable, *command], **where) as process:
            while process.poll() is None:
                time.sleep(1)
                lines = log.read_text().split("\n")[:-1] if log.exists() else []
                latest = json.loads(lines[-1]) if lines else {}
                if (latest.get("return") or 0) >= TARGET:
                    process.kill()
                    return time.perf_counter() - start, latest["frames"]
        if process.returncode != 0:
            output.seek(0)
            raise RuntimeError("".join(output.readlines()[-15:]))
    return None


def _rl_games(seed: int, device: str, compiled: bool) -> None:
    """Train rl-games' PPO, and log the return as we do."""
    from rl_games.envs.envpool import Envpool
    from rl_games.torch_runner import Runner

    from benchmarks.trainers.rl_games import register

    shipped = importlib.resources.files("rl_games") / "configs/mujoco/halfcheetah_envpool.yaml"
    params: Any = OmegaConf.to_container(OmegaConf.merge(OmegaConf.load(shipped).params, THEIRS))
    envs = params["config"]["num_actors"]

    class Logged(Envpool):
        running, frames = np.zeros(envs), 0

        def step(self, action: np.ndarray) -> Any:
            result = super().step(action)
            self.running, self.frames = self.running + result[1], self.frames + envs
            # All episodes of this task end together.
            if result[2].all():
                with Path(_LOG).open("a") as log:
                    print(
                        json.dumps({"return": self.running.mean(), "frames": self.frames}), file=log
                    )
                self.running = np.zeros(envs)
            return result

    env = Logged("", envs, env_name="HalfCheetah-v4", env_type="gymnasium", seed=seed * envs)
    params["config"] |= {"device": device, "max_frames": MAX_FRAMES, "torch_compile": compiled}
    params["config"] |= {"env_name": register(env), "print_stats": False}
    runner = Runner()
    runner.load({"params": params | {"seed": seed}})
    runner.run({"train": True})


if __name__ == "__main__":
    _rl_games(int(sys.argv[1]), sys.argv[2], sys.argv[3] == "rl_games_compiled")
