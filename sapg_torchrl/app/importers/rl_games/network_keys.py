"""From `network` and `central_value_config` to `model`."""

import math
from typing import Any

from sapg_torchrl.app.importers.sections import UNREAD, Section
from sapg_torchrl.errors import require
from sapg_torchrl.options.declaring import FINITE, POSITIVE

_ACTIVATIONS = {
    **{name: name for name in ("relu", "tanh", "sigmoid", "elu", "selu", "gelu", "softplus")},
    "swish": "silu",
}
_INITIALIZERS = {
    "default": None,
    "orthogonal": "orthogonal",
    "orthogonal_initializer": "orthogonal",
    "glorot_normal_initializer": "glorot_normal",
    "glorot_uniform_initializer": "glorot_uniform",
    "variance_scaling_initializer": "variance_scaling",
    "kaiming_normal": "kaiming_normal",
}
_NETWORKS = {"actor_critic": False, "soft_actor_critic": False, "resnet_actor_critic": True}
# The SAPG fork's words for fixed_sigma.
_STATE_DEPENDENT = {"fixed": False, "coef_cond": False, "obs_cond": True}


def trunk(network: Section) -> dict[str, Any]:
    """Return the options of `Network` that an actor's or a critic's network sets."""
    residual = network.choice("name", _NETWORKS, False)
    mlp = network.section("mlp")
    require(
        bool(mlp.data) or network.text("name", "actor_critic") in _NETWORKS,
        f"{network.path}name is {network.text('name', '')}, a network defined in code. Describe "
        "an actor_critic with an mlp in its place, then give yours to sapg train as model.module.",
    )
    options = {
        "mlp": mlp.widths("units"),
        "activation": mlp.choice("activation", _ACTIVATIONS, "identity"),
        "d2rl": mlp.flag("d2rl"),
        "layer_norm": network.choice("normalization", {"layer_norm": True}, False),
        **_initializer(mlp.section("initializer")),
        **_rnn(network),
    }
    options |= _cnn(network, residual, options)
    require(
        bool(options["mlp"] or options["rnn"]),
        f"{mlp.path}units is empty, which leaves no layer. Add a width.",
    )
    if options["layer_norm"]:
        mlp.only("norm_only_first_layer", [False], "layer norm is in every layer or in none")
        network.ledger.notes.append(
            "Layer norm comes before the MLP's activations, not after them, and not in a CNN."
        )
    else:
        mlp.skip("there is no layer norm", "norm_only_first_layer")
    mlp.skip(UNREAD, "regularizer", "normalization")
    network.skip(UNREAD, "lstm", "rnn1", "value_shape", "joint_obs_actions")
    network.only("value_activation", [], "the value head is linear")
    for name in ("require_rewards", "require_last_actions"):
        network.only(name, [False], "the network reads observations alone")
    network.refuse("inputs", "Isaac Gym's observations are one vector here, not named parts")
    return options


def gaussian(network: Section, blocks: int) -> dict[str, Any]:
    """Return the options of a continuous action's head. A discrete one has none."""
    spaces = network.section("space")
    for name in ("discrete", "multi_discrete"):
        spaces.section(name)
    head = spaces.section("continuous")
    if not head.data:
        return {}
    for name in ("mu_activation", "sigma_activation"):
        head.only(name, [], "the action head is linear")
    head.only("min_sigma", [0], "the floor here, model.min_std, has another shape")
    head.only("logstd_bounds", [], "the log-std stays from -10 to 3")
    head.only("sigma_parametrization", ["exp"], "the std is the exponential of a log-std")
    head.skip(UNREAD, "learn_sigma", "scale")
    mean_start = head.section("mu_init")
    mean_start.only("name", ["default"], "the action head has an initialisation of its own")
    mean_start.skip_rest("the default initializer takes no arguments")
    kind = str(head.data.get("fixed_sigma"))
    if kind in _STATE_DEPENDENT:
        dependent = _STATE_DEPENDENT[head.text("fixed_sigma")]
    else:
        dependent = not head.flag("fixed_sigma", True)
    if blocks > 1 and kind != "coef_cond" and not dependent:
        network.ledger.notes.append("Each policy has a log-std of its own, as with coef_cond.")
    start = head.section("sigma_init")
    start.only("name", ["const_initializer", "default"], "the log-std starts as a constant")
    log_std = 0.0
    if start.data.get("name") == "const_initializer":
        log_std = start.number("val", start.number("value", 0.0, FINITE), FINITE)
    start.skip_rest("only const_initializer's value is used")
    return {"log_std": log_std, "state_dependent_std": dependent}


def critic(central: Section) -> dict[str, Any]:
    """Return `model.critic`. It names every option, or the critic would inherit the actor's."""
    network = central.section("network")
    network.flag("central_value")
    network.skip("a central critic is always separate", "separate")
    network.section("rnn").skip(UNREAD, "zero_rnn_on_done")
    central.section("model").only("name", ["central_value"], "only central_value has a counterpart")
    central.only("freeze_critic", [False], "the critic always learns")
    central.skip(UNREAD, "kl_threshold", "schedule_type", "use_smooth_clamp")
    options = trunk(network)
    return options | normalizer(central, options)


def normalizer(config: Section, layers: dict[str, Any]) -> dict[str, bool]:
    """Return the options for `normalize_input`, which in rl_games covers each pixel too."""
    normalize = config.flag("normalize_input")
    of_images = {"standardize_images": normalize} if layers["cnn"] else {}
    return {"normalize_observation": normalize} | of_images


def _initializer(section: Section) -> dict[str, Any]:
    name = section.choice("name", _INITIALIZERS, None)
    gain = 1.0
    if name is None:
        section.skip_rest("the default initializer takes no arguments")
    elif name == "variance_scaling":
        gain = math.sqrt(section.number("scale", 2.0, POSITIVE))
        section.only("mode", ["fan_in"], "weights are scaled by their fan-in")
    elif name != "kaiming_normal":
        gain = section.number("gain", 1.0, POSITIVE)
    return {"initializer": name, "initializer_gain": gain}


def _rnn(network: Section) -> dict[str, Any]:
    rnn = network.section("rnn")
    kind = rnn.choice("name", {"lstm": "lstm", "gru": "gru"}, None)
    if kind is None:
        require("name" in rnn or not rnn.data, f"The config lacks {rnn.path}name. Add it.")
        rnn.skip_rest("there is no RNN")
        return {"rnn": None}
    before = rnn.flag("before_mlp")
    if before:
        rnn.skip("the RNN comes before the MLP", "concat_input")
    return {
        "rnn": kind,
        "rnn_units": rnn.count("units"),
        "rnn_layers": rnn.count("layers", 1),
        "rnn_before_mlp": before,
        "rnn_layer_norm": rnn.flag("layer_norm"),
        "rnn_concat_input": not before and rnn.flag("concat_input"),
        "rnn_concat_output": rnn.flag("concat_output"),
    }


def _cnn(network: Section, residual: bool, mlp: dict[str, Any]) -> dict[str, Any]:
    cnn = network.section("cnn")
    if not (cnn.data or residual):
        return {"cnn": None}
    cnn.skip(UNREAD, "regularizer")
    if not _initializer(cnn.section("initializer")).items() <= mlp.items():
        cnn.refuse("initializer", "the MLP's initializer serves the CNN too")
    if residual:
        cnn.skip("rl_games' ResNet does not read it", "activation", "type")
        layers = [[depth, 3, 1, 1] for depth in cnn.widths("conv_depths")]
        images = True
        activation = "relu"
    else:
        layers = [
            [*map(layer.count, ("filters", "kernel_size", "strides")), layer.count("padding", 0, 0)]
            for layer in cnn.sections("convs")
        ]
        images = cnn.choice("type", {"conv2d": True, "conv1d": False}, True)
        activation = cnn.choice("activation", _ACTIVATIONS, "identity")
    return {
        "cnn": layers,
        "cnn_channels": "last" if cnn.flag("permute_input", True) and images else "first",
        "cnn_residual": residual,
        "cnn_activation": activation,
    }
