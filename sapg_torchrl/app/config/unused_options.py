"""The options of the run and the model that others, or the env, leave without effect."""

from collections.abc import Iterator

from sapg_torchrl.modules.encoder import is_image
from sapg_torchrl.options import ModelConfig, RunConfig
from sapg_torchrl.options.unused import Unused
from sapg_torchrl.specs import EnvSpecs, is_continuous

_FOR_EVALUATION = ("eval.episodes", "eval.num_envs", "eval.max_episode_steps", "eval.video*")
_FOR_CONTINUOUS_ACTIONS = (
    "algo.bounds_coeff",
    "algo.regularization_coeff",
    "task.clip_actions",
    "algo.entropy_std_limit",
    "model.log_std",
    "model.std_type",
    "model.min_std",
    "model.max_std",
    "model.learn_std",
    "reset_std",
)


def unused_in_run(config: RunConfig) -> Iterator[Unused]:
    """Yield the run's and the task's options that have no effect."""
    if config.finetune is None and config.reset_std:
        yield Unused("finetune is unset", ("reset_std",))
    if config.eval.every is None:
        yield Unused("eval.every is unset", _FOR_EVALUATION)
    if not config.eval.video:
        yield Unused("eval.video=false", ("eval.video_seconds",))
    if config.task.critic_keys == []:
        yield Unused("task.critic_keys=[]", ("task.kwargs.critic",))
    if config.logger != "wandb":
        yield Unused(f"logger={config.logger}", ("wandb.*",))


def unused_in_model(model: ModelConfig) -> Iterator[Unused]:
    """Yield the model's options that have no effect."""
    if not model.recurrent:
        yield Unused("model.rnn is unset", ("model.rnn_*",))
    if model.rnn_before_mlp:
        yield Unused("the RNN comes before the MLP", ("model.rnn_concat_input",))
    if model.initializer is None:
        yield Unused("model.initializer is unset", ("model.initializer_gain",))
    if model.module is None:
        yield Unused("model.module is unset", ("model.module_kwargs*",))
    if not model.normalize_observation:
        of_normalizer = ("model.observation_*", "model.*_images")
        yield Unused("model.normalize_observation=false", of_normalizer)
    if model.standardize_images:
        yield Unused("model.standardize_images=true", ("model.scale_images",))
    if model.value_bins is not None:
        yield Unused("model.value_bins is set", ("model.normalize_value",))


def unused_on_env(model: ModelConfig, specs: EnvSpecs) -> Iterator[Unused]:
    """Yield the options that have no effect on an env with these specs."""
    observed = list(specs.observation.values(True, True))
    if specs.critic_observation is not None:
        observed += specs.critic_observation.values(True, True)
    images = [is_image(spec) for spec in observed]
    if not any(map(is_continuous, specs.action_parts.values())):
        yield Unused("the action is discrete", _FOR_CONTINUOUS_ACTIONS)
    if not any(images):
        yield Unused("there are no uint8 images", ("model.*_images",))
    if all(images):
        yield Unused("all observations are images", ("model.raw_observation_clip",))
        if not model.standardize_images:
            yield Unused("all observations are images", ("model.observation_*",))
    if not (any(images) or model.cnn):
        yield Unused("there is no CNN", ("model.cnn_*",))
