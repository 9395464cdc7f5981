"""The one upgrade of a config that an earlier release stored. It needs no PyTorch."""

from collections.abc import Mapping
from typing import Any

from sapg_torchrl.envs.registry import adapter_of
from sapg_torchrl.errors import require
from sapg_torchrl.run_format import FROM_SCRIPT
from sapg_torchrl.storage.yaml_files import bounded_copy

FORMER_VALUES: dict[str, Any] = {
    # Added with format 2.
    "keep_checkpoints": None,
    "finetune": None,
    "reset_std": False,
    "eval.every": None,
    "eval.episodes": 100,
    "eval.num_envs": None,
    "eval.max_episode_steps": 200000,
    "eval.video": False,
    "eval.video_seconds": 10.0,
    # Added with format 3.
    "task.action_mask": False,
    "task.clip_actions": True,
    "task.frame_stack": 1,
    "algo.minibatch_size": None,
    "algo.lr_schedule": "adaptive",
    "algo.min_lr": 1e-06,
    "algo.stop_kl": None,
    "algo.weight_decay": 0.0,
    "algo.surrogate": "clipped",
    "algo.regularization_coeff": 0.0,
    "algo.entropy_decay": False,
    "algo.reward_shift": 0.0,
    "algo.reward_min": None,
    "algo.reward_max": None,
    "algo.reward_log": False,
    "algo.normalize_reward": False,
    "algo.bootstrap_clip": None,
    "algo.dynamic_bootstrap_clip": False,
    "algo.symmetry": None,
    "algo.stagger": None,
    "algo.curiosity.weight": None,
    "algo.curiosity.features": 128,
    "algo.curiosity.mlp": [128, 128],
    "algo.curiosity.forward_share": 0.2,
    "algo.curiosity.lr": 0.0003,
    "algo.curiosity.epochs": 1,
    "algo.self_play.score": 0.1,
    "algo.self_play.games": 100,
    "algo.self_play.opponents": 4,
    "algo.sac.lr": 0.001,
    "algo.sac.critic_lr": None,
    "algo.sac.alpha_lr": None,
    "algo.sac.batch_size": 256,
    "algo.sac.buffer_size": 1000000,
    "algo.sac.warmup_frames": 5000,
    "algo.sac.updates_per_step": 4.0,
    "algo.sac.tau": 0.01,
    "algo.sac.alpha": 1.0,
    "algo.sac.learn_alpha": True,
    "algo.sac.target_entropy": None,
    "algo.sac.save_buffer": True,
    "algo.coupling.coeff": None,
    "algo.coupling.temperature": 0.2,
    "algo.coupling.max_weight": 100.0,
    "algo.discriminator.weight": None,
    "algo.discriminator.mlp": [256, 256],
    "algo.discriminator.lr": 0.0003,
    "algo.evolution.every": None,
    "algo.evolution.after": 40,
    "algo.evolution.replace": 2,
    "algo.evolution.elite": 0.25,
    "algo.evolution.noise": 0.1,
    "algo.evolution.spread": 0.0,
    "algo.pbt.every": 20,
    "algo.pbt.after": 40,
    "algo.pbt.bottom": 0.3,
    "algo.pbt.top": 0.3,
    "algo.pbt.mutation": 0.15,
    "model.raw_observation_clip": None,
    "model.activation": "elu",
    "model.initializer": None,
    "model.initializer_gain": 1.0,
    "model.d2rl": False,
    "model.layer_norm": False,
    "model.rnn_layers": 1,
    "model.rnn_before_mlp": True,
    "model.rnn_layer_norm": True,
    "model.rnn_concat_input": False,
    "model.rnn_concat_output": False,
    "model.rnn_keep_memory": False,
    "model.cnn": None,
    "model.cnn_channels": "auto",
    "model.cnn_residual": False,
    "model.cnn_activation": "relu",
    "model.branches": None,
    "model.split_at": None,
    "model.module": None,
    "model.module_kwargs": {},
    "model.critic": {},
    "model.value_bins": None,
    "model.state_dependent_std": False,
    "model.squash": False,
    "stop_score": None,
    # Added with format 4.
    "task.worker_timeout": 300.0,
    "algo.popart": True,
    "model.scale_images": False,
    "model.standardize_images": False,
    "model.observation_std_offset": None,
    "algo.loss": None,
    "algo.addons": [],
    "algo.kwargs": {},
    "algo.reshuffle": True,
    "algo.kl_reference": "old_policy",
    "algo.lr_timing": "after_epoch",
    "algo.random_ages": False,
    "algo.noise.correlation": None,
    "algo.noise.until": 0.25,
    "model.learn_std": True,
    "algo.augment": True,
    "algo.mirror_coeff": 0.0,
    "algo.rnd.weight": None,
    "algo.rnd.follower_weights": None,
    "algo.rnd.observation_keys": None,
    "algo.rnd.features": 32,
    "algo.rnd.mlp": [128, 128],
    "algo.rnd.target_mlp": None,
    "algo.rnd.activation": "elu",
    "algo.rnd.normalize_observation": True,
    "algo.rnd.normalize_reward": True,
    "algo.rnd.lr": 0.001,
    "algo.rnd.epochs": 1,
    "algo.amp.weight": None,
    "algo.amp.task_weight": 1.0,
    "algo.amp.mlp": [1024, 512],
    "algo.amp.lr": 5e-05,
    "algo.amp.steps": 12,
    "algo.amp.batch_size": 4096,
    "algo.amp.gradient_penalty": 5.0,
    "algo.amp.logit_penalty": 0.05,
    "algo.amp.weight_decay": 0.0001,
    "algo.amp.replay_size": 100000,
    "algo.amp.replay_rollouts": 100,
    "task.agent_config": False,
    "best_metric": "score",
    "best_mode": "max",
    "may_change": [],
    "model.std_type": "log",
    "model.min_std": None,
    "model.max_std": None,
    "algo.entropy_std_limit": None,
    "teacher": None,
    "algo.imitation.distance": "kl",
    "algo.imitation.teacher_keys": None,
    "algo.imitation.teacher_share": [[0, 0.5], [20, 0]],
    "algo.imitation.blend": [[0, 1], [200, 0]],
    "algo.imitation.coeff": 1.0,
    "algo.critic_warmup": None,
    "algo.rainbow.lr": 0.001,
    "algo.rainbow.final_lr": None,
    "algo.rainbow.batch_size": 256,
    "algo.rainbow.buffer_size": 100000,
    "algo.rainbow.warmup_frames": 5000,
    "algo.rainbow.updates_per_step": 1.0,
    "algo.rainbow.tau": 0.02,
    "algo.rainbow.n_steps": 3,
    "algo.rainbow.atoms": 51,
    "algo.rainbow.v_min": -10.0,
    "algo.rainbow.v_max": 10.0,
    "algo.rainbow.stream_units": 128,
    "algo.rainbow.noise_std": 0.5,
    "algo.rainbow.priority_exponent": 0.5,
    "algo.rainbow.importance_exponent": 0.4,
    "algo.rainbow.save_buffer": True,
}
"""For each option that the first release lacked, the value that gives what runs did without it.

These are facts about old runs, and never follow a default. A new option needs a line here.
"""


def upgrade_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a stored config with all of today's options, as the run had them."""
    config = bounded_copy(stored)
    require(isinstance(config, dict), "it is not a mapping of options to values")
    for name, value in _former_values(config).items():
        *groups, leaf = name.split(".")
        section = config
        for group in groups:
            section = section.setdefault(group, {})
            require(isinstance(section, dict), f"its {group} is not a group of options")
        section.setdefault(leaf, bounded_copy(value))
    # A run that another trainer logged in our layout has a name, but none of our options.
    if {"name", "form"} <= config["algo"].keys() and not _has(stored, "model.scale_images"):
        config["algo"]["name"] = _algorithm_that_ran(config)
        if isinstance(log_std := config["model"].get("log_std"), int | float):
            config["model"]["log_std"] = min(max(log_std, -10.0), 3.0)  # As the network took it.
        if config.get("logger") != "wandb" and config.get("wandb", {}).get("project") == "sapg":
            config["wandb"]["project"] = None  # The default of the time, which nobody chose.
        if isinstance(kwargs := config["task"].get("kwargs"), dict):
            former = adapter_of(config["task"].get("simulator")).former_arguments
            config["task"]["kwargs"] = bounded_copy(former) | kwargs
    return config


def _algorithm_that_ran(config: Mapping[str, Any]) -> str:
    """Return a run's label. Up to format 3 any text was taken, whatever the other options were."""
    algo = config["algo"]
    true_labels = dict.fromkeys(("sapg", "ppo", "pbt", "ippo", "mappo", "sac"), True) | {
        "a2c": algo["surrogate"] == "unclipped",
        "cpo": algo["coupling"]["coeff"] is not None,
        "epo": algo["evolution"]["every"] is not None,
    }
    if true_labels.get(str(algo["name"])):
        return algo["name"]
    return "ppo" if config.get("num_blocks") == 1 else "sapg"


def missing_options(stored: Mapping[str, Any]) -> list[str]:
    """Return the options that did not exist yet when a config was stored."""
    return [name for name in _former_values(stored) if not _has(stored, name)]


def _former_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return those that apply. Of a script's run, only the task and the model are options."""
    groups = ("task.", "model.") if config.get(FROM_SCRIPT) else ""
    return {name: value for name, value in FORMER_VALUES.items() if name.startswith(groups)}


def _has(section: Any, name: str) -> bool:
    group, _, rest = name.partition(".")
    is_there = isinstance(section, Mapping) and group in section
    return is_there and (not rest or _has(section[group], rest))
