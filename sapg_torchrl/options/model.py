"""The options under `model`, which are also the arguments of `ActorCritic`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sapg_torchrl.errors import require
from sapg_torchrl.options.declaring import POSITIVE, WIDTHS, Rule, one_of, option

LOG_STD_RANGE = (-10.0, 3.0)

ACTIVATION = one_of(
    *("elu", "relu", "leaky_relu", "tanh", "sigmoid", "selu", "silu", "gelu", "softplus"),
    *("mish", "identity"),
)
_INITIALIZER = one_of(
    "orthogonal", "glorot_normal", "glorot_uniform", "kaiming_normal", "variance_scaling"
)
_STD_TYPE = one_of("log", "linear")


def _is_log_std(value: Any) -> bool:
    low, high = LOG_STD_RANGE
    values: list[Any] = value if isinstance(value, list) and value else [value]
    return all(type(x) in (int, float) and low <= x <= high for x in values)


_LOG_STD = Rule(_is_log_std, "from {:g} to {:g}, or a list of such numbers".format(*LOG_STD_RANGE))


@dataclass
class NetworkConfig:
    """The network's layers."""

    mlp: list[int] = option([128, 128], "The widths of the hidden layers.", WIDTHS)
    activation: str = option("elu", "The MLP's activation.", ACTIVATION)
    initializer: str | None = option(
        None, "How the MLP's and the CNN's weights are drawn. Unset: as PyTorch does.", _INITIALIZER
    )
    initializer_gain: float = option(1.0, "Multiplies the weights that it draws.", POSITIVE)
    d2rl: bool = option(False, "Give each hidden layer the MLP's input again (Sinha et al., 2020).")
    layer_norm: bool = option(False, "Put layer norm before each of the MLP's activations.")

    rnn: str | None = option(
        None, "A recurrent layer.", Rule(lambda x: x in ("lstm", "gru"), "one of lstm, gru or null")
    )
    rnn_units: int = option(256, "The RNN's width.", POSITIVE)
    rnn_layers: int = option(1, "The RNN's depth.", POSITIVE)
    rnn_before_mlp: bool = option(True, "If false, the RNN comes after the MLP.")
    rnn_layer_norm: bool = option(True, "Put layer norm after the RNN.")
    rnn_concat_input: bool = option(False, "Give an RNN after the MLP the MLP's input too.")
    rnn_concat_output: bool = option(False, "Join the encoded observation to the RNN's output.")
    rnn_keep_memory: bool = option(False, "Keep the RNN's state from one episode to the next.")

    cnn: list[list[int]] | None = option(
        None,
        "A CNN's layers, each `[filters,kernel,stride]` and an optional padding. Images get a "
        "default CNN without it.",
    )
    cnn_channels: str = option(
        "auto",
        "Where an image's channels are. `auto` takes the shorter of the two dimensions.",
        one_of("auto", "first", "last"),
    )
    cnn_residual: bool = option(
        False, "Follow each of the CNN's layers by pooling and two residual blocks, as in IMPALA."
    )
    cnn_activation: str = option("relu", "The CNN's activation.", ACTIVATION)
    branches: list[list[int]] | None = option(
        None,
        "The widths of an MLP for each part of the observation.",
        Rule(lambda x: all(map(WIDTHS.allows, x)), "a list of lists of positive widths"),
    )
    split_at: list[int] | None = option(None, "Where the observation is cut into those parts.")
    module: str | None = option(None, "An encoder of your own, `pkg.module.Class`.")
    module_kwargs: dict[str, Any] = option({}, "Further arguments for that encoder.")

    normalize_observation: bool = option(True, "Standardise observations by running statistics.")
    observation_clip: float | None = option(
        5.0, "The bound on standardised observations, or `null`.", POSITIVE
    )
    observation_std_offset: float | None = option(
        None,
        "Standardise by the std plus this, as rsl_rl does. Unset: by sqrt(variance + 1e-5).",
        POSITIVE,
    )
    raw_observation_clip: float | None = option(
        None, "A bound on observations as the env gives them, infinity included.", POSITIVE
    )
    scale_images: bool = option(
        True,
        "Divide uint8 images by their largest number so far, while that is under 128. If false, "
        "always by 255.",
    )
    standardize_images: bool = option(
        False,
        "Standardise each of their pixels instead, as other numbers are. It suits a fixed camera, "
        "whose background it removes.",
    )


@dataclass
class ModelConfig(NetworkConfig):
    """The policies and the critic."""

    vector_size: int = option(32, "The width of each policy's learned embedding.", POSITIVE)
    log_std: Any = option(
        0.0,
        "The initial log-std, relative to half the action's range: one, or one for each joint.",
        _LOG_STD,
    )
    std_type: str = option(
        "log", "Learn the log of the std, or the std itself as rsl_rl does.", _STD_TYPE
    )
    min_std: float | None = option(
        None, "A smooth floor under the std, relative to half the action's range.", POSITIVE
    )
    max_std: float | None = option(None, "A smooth ceiling over it.", POSITIVE)
    state_dependent_std: bool = option(False, "Let the network add to the learned std.")
    squash: bool = option(False, "Pass the Gaussian through a tanh. `algo=sac` sets it.")
    learn_std: bool = option(True, "Learn the std. Otherwise it stays where it starts.")
    separate_critic: bool = option(
        False, "Give the critic its own trunk. It always has one if it reads other entries."
    )
    critic: dict[str, Any] = option(
        {}, "The layer options in which the critic's trunk differs, as in `model.critic.mlp=[64]`."
    )
    normalize_value: bool = option(True, "Let the critic predict standardised returns.")
    value_bins: int | None = option(
        None,
        "Let the critic predict a two-hot distribution over this many returns instead.",
        Rule(lambda x: x >= 2, "at least 2"),
    )

    @property
    def recurrent(self) -> bool:
        """Whether the actor or the critic has an RNN."""
        return bool(self.rnn or self.critic.get("rnn"))


def check_std(
    log_std: float | Sequence[float],
    std_type: str,
    min_std: float | None,
    max_std: float | None,
    prefix: str = "",
) -> None:
    """Refuse a std that cannot start where it is asked to. `prefix` precedes the options' names."""
    require(
        _STD_TYPE.allows(std_type), f"{prefix}std_type must be log or linear, not {std_type!r}."
    )
    floor = 0.0 if min_std is None else min_std
    ceiling = math.inf if max_std is None else max_std
    require(
        0 <= floor < ceiling,
        f"{prefix}min_std={min_std} and {prefix}max_std={max_std} leave no room for a std.",
    )
    for value in log_std if isinstance(log_std, Sequence) else [log_std]:
        std = math.exp(min(max(value, LOG_STD_RANGE[0]), LOG_STD_RANGE[1]))
        starts = f"{prefix}log_std={value:g} starts the std at {std:.3g}, which is not"
        require(std > floor, f"{starts} over {prefix}min_std={floor:g}. Change one of the two.")
        require(
            std < ceiling, f"{starts} under {prefix}max_std={ceiling:g}. Change one of the two."
        )
