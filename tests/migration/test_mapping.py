"""Each key of rl_games lands where it means the same."""

import pytest
import yaml

from sapg_torchrl.app.importers.rl_games.conversion import convert
from sapg_torchrl.errors import UsageError
from tests.migration.configs import PENDULUM, converted, picked, under, written

FORK = under(
    "config",
    expl_type="mixed_expl_learn_param",
    expl_coef_block_size=2,
    expl_reward_type="entropy",
    expl_reward_coef_scale=0.004,
    use_others_experience="lf",
    off_policy_ratio=1.0,
)


def test_absent_keys_take_the_defaults_of_rl_games(tmp_path):
    result = converted(tmp_path)
    assert (result.algo, result.ledger.refused) == ("ppo", {})
    assert result.values == {
        "task": {
            **{"simulator": "gymnasium", "id": "Pendulum-v1", "kwargs": {}},
            **{"clip_actions": True, "action_mask": False, "critic_keys": []},
        },
        **{"num_envs": 6, "max_frames": 336, "seed": 11, "precision": "fp32"},
        "algo": {
            **{"form": "reference", "horizon": 8, "epochs": 3, "minibatch_size": 24},
            **{"lr": 0.0003, "lr_schedule": "constant", "weight_decay": 0, "reshuffle": False},
            "max_grad_norm": float("inf"),
            **{"gamma": 0.9, "lmbda": 0.8, "bootstrap_timeouts": True, "normalize_advantage": True},
            **{"surrogate": "clipped", "clip_epsilon": 0.3, "clip_value": None},
            **{"critic_coeff": 1.5, "entropy_coeff": 0.02},
            **{"bounds_coeff": 0, "regularization_coeff": 0, "reward_shift": 0, "reward_scale": 1},
            **{"reward_min": None, "reward_max": None, "reward_log": False},
        },
        "model": {
            **{"mlp": [12, 6], "activation": "silu", "d2rl": False, "layer_norm": False},
            **{"initializer": None, "initializer_gain": 1, "rnn": None, "cnn": None},
            **{"separate_critic": False, "normalize_value": False, "normalize_observation": False},
        },
    }


def test_the_loss_the_rate_and_the_rewards(tmp_path):
    changes = under("config", lr_schedule="adaptive", kl_threshold=0.02, max_lr=0.004)
    changes |= under("config", truncate_grads=True, grad_norm=0.7, clip_value=True)
    changes |= under("config", bound_loss_type="regularisation", bounds_loss_coef=0.05)
    changes |= under("config", minibatch_size=..., minibatch_size_per_env=2, max_frames=100)
    changes |= under("config", use_smooth_clamp=True, score_to_win=-150, mixed_precision=True)
    changes |= under("config.reward_shaper", shift_value=-2, scale_value=0.5, max_val=4)
    values = converted(tmp_path, changes).values
    algo = values["algo"]
    assert picked(values, "max_frames stop_score precision") == [100, -150, "auto"]
    assert picked(algo, "lr_schedule target_kl min_lr max_lr") == ["adaptive", 0.02, 1e-6, 0.004]
    assert picked(algo, "max_grad_norm clip_value minibatch_size") == [0.7, 0.3, 12]
    assert picked(algo, "surrogate bounds_coeff regularization_coeff") == ["smooth", 0, 0.05]
    assert picked(algo, "reward_shift reward_scale reward_min reward_max") == [-2, 0.5, None, 4]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ["previous_pass", "after_step"]),
        ({"config.schedule_type": "legacy"}, ["previous_pass", "after_step"]),
        ({"config.schedule_type": "standard"}, ["previous_pass", "after_epoch"]),
        ({"config.schedule_type": "legacy", "algo.name": "a2c_discrete"}, [None, None]),
    ],
)
def test_the_rate_adapts_when_it_does_in_rl_games_and_to_the_same_kl(tmp_path, changes, expected):
    result = converted(tmp_path, under("config", lr_schedule="adaptive", kl_threshold=1) | changes)
    assert [result.values["algo"].get(x) for x in ("kl_reference", "lr_timing")] == expected
    assert result.ledger.refused == {}


@pytest.mark.parametrize(("epochs", "schedule"), [(7, "linear"), (..., "constant")])
def test_a_linear_schedule_needs_an_end(tmp_path, epochs, schedule):
    changes = under("config", lr_schedule="linear", schedule_entropy=True, max_epochs=epochs)
    algo = converted(tmp_path, changes).values["algo"]
    assert (algo["lr_schedule"], "entropy_decay" in algo) == (schedule, schedule == "linear")


def test_a_central_critic_inherits_nothing_from_the_actor(tmp_path):
    network = {"mlp": {"units": [9], "activation": "tanh"}, "central_value": True}
    changes = under("network.rnn", name="gru", units=5, layers=2, concat_input=True)
    changes |= under(
        "config.central_value_config", network=network, clip_value=True, learning_rate=0.1
    )
    result = converted(tmp_path, changes | {"config.normalize_input": True})
    model = result.values["model"]
    assert picked(model, "rnn rnn_units rnn_layers rnn_concat_input") == ["gru", 5, 2, True]
    assert picked(model, "rnn_before_mlp rnn_layer_norm") == [False, False]
    assert picked(model["critic"], "mlp rnn normalize_observation") == [[9], None, False]
    assert picked(result.values["algo"], "sequence_length clip_value") == [4, 0.2]
    assert "critic_keys" not in result.values["task"]
    assert list(result.ledger.refused) == ["params.config.central_value_config.learning_rate"]


@pytest.mark.parametrize(
    ("actor", "critic", "refused"),
    [
        ({}, {"learning_rate": "3e-4", "mini_epochs": 3, "minibatch_size": 24}, ""),
        ({}, {"mini_epochs": 4, "truncate_grads": True}, "mini_epochs truncate_grads"),
        ({"lr_schedule": "adaptive", "kl_threshold": 0.1}, {"lr": 3e-4}, "learning_rate"),
    ],
)
def test_a_critic_that_learns_otherwise_than_the_actor_is_refused(tmp_path, actor, critic, refused):
    critic = critic | {"network": {"mlp": {"units": [9]}}}
    ledger = converted(tmp_path, under("config", central_value_config=critic, **actor)).ledger
    assert [key.rpartition(".")[2] for key in ledger.refused] == refused.split()


def test_the_keys_of_the_first_releases(tmp_path):
    changes = under("config", horizon_length=..., steps_num=12, seq_len=6)
    changes |= under("config", lr_schedule="adaptive", lr_threshold=0.03)
    changes |= {"model.name": "continuous_a2c_lstm_logstd", "network.lstm": {"units": 5}}
    result = converted(tmp_path, changes)
    names = "horizon sequence_length target_kl bootstrap_timeouts"
    assert picked(result.values["algo"], names) == [12, 6, 0.03, False]
    assert picked(result.values["model"], "rnn rnn_units") == ["lstm", 5]
    assert result.ledger.refused == {}


def test_an_env_config_is_not_dropped_unasked_under_another_simulator(tmp_path):
    settings = {"env_name": "Hopper-v4", "seed": 1, "frame_skip": 2, "reset_noise_scale": 0.5}
    words = ("task=gymnasium", "task.id=Hopper-v5", "task.kwargs.frame_skip=2")
    ledger = converted(
        tmp_path, under("config", env_name="envpool", env_config=settings), *words
    ).ledger
    assert list(ledger.refused) == ["params.config.env_config.reset_noise_scale"]


def test_convolutions_initializers_and_the_std(tmp_path):
    layer = {"filters": 7, "kernel_size": 5, "strides": 2, "padding": 1, "dilation": 2}
    changes = under("network.cnn", type="conv2d", activation="elu", convs=[layer])
    changes |= under("network.mlp.initializer", name="variance_scaling_initializer", scale=9)
    start = {"name": "const_initializer", "val": -1.5}
    changes |= under("network.space.continuous", fixed_sigma=False, sigma_init=start)
    result = converted(tmp_path, changes)
    model = result.values["model"]
    assert picked(model, "cnn cnn_channels cnn_activation") == [[[7, 5, 2, 1]], "last", "elu"]
    assert picked(model, "initializer initializer_gain") == ["variance_scaling", 3]
    assert picked(model, "log_std state_dependent_std") == [-1.5, True]
    assert list(result.ledger.refused) == ["params.network.cnn.convs.0.dilation"]


@pytest.mark.parametrize("normalize", [True, False])
def test_normalize_input_covers_the_pixels_of_a_cnn(tmp_path, normalize):
    layer = {"filters": 7, "kernel_size": 5, "strides": 2}
    changes = under("network.cnn", convs=[layer]) | under("config", normalize_input=normalize)
    model = converted(tmp_path, changes).values["model"]
    assert picked(model, "normalize_observation standardize_images") == [normalize, normalize]


def test_the_fork_s_leader_and_followers(tmp_path):
    result = converted(tmp_path, FORK)
    algo = result.values["algo"]
    assert (result.algo, result.values["num_blocks"], result.ledger.refused) == ("sapg", 3, {})
    assert picked(algo, "aggregation borrowed_ratio") == ["leader_follower", 1]
    assert picked(algo, "entropy_scale entropy_coeff bootstrap_timeouts") == [0.004, 0, False]
    # 48 own rows and 16 borrowed make two minibatches of 24, the last with the rest.
    assert (algo["minibatches"], "minibatch_size" in algo) == (2, False)


@pytest.mark.parametrize(
    ("sharing", "ratio", "expected"),
    [("all", 9, ["symmetric", 2]), ("lf", 0.5, ["none", None]), ("none", 1, ["none", None])],
)
def test_the_fork_s_other_ways_to_share(tmp_path, sharing, ratio, expected):
    changes = FORK | under("config", use_others_experience=sharing, off_policy_ratio=ratio)
    algo = converted(tmp_path, changes).values["algo"]
    assert [algo["aggregation"], algo.get("borrowed_ratio")] == expected


@pytest.mark.parametrize("warmup", ["num_warmup_steps", "num_seed_steps"])
def test_sac(tmp_path, warmup):
    config = {"env_name": "envpool", "env_config": {"env_name": "Hopper-v4", "frame_skip": 2}}
    config |= {"num_actors": 6, "num_steps_per_episode": 4, warmup: 5, "max_epochs": 9}
    config |= {"actor_lr": 0.1, "critic_lr": 0.2, "alpha_lr": 0.3, "utd_ratio": 0.5}
    config |= {"batch_size": 7, "replay_buffer_size": "1e3", "critic_tau": 0.25}
    config |= {"init_alpha": 0.4, "learnable_temperature": False}
    changes = {"algo.name": "sac", "model.name": "soft_actor_critic", "config": config}
    result = converted(tmp_path, changes)
    assert (result.algo, result.values["max_frames"], result.ledger.refused) == ("sac", 216, {})
    assert picked(result.values["task"], "id kwargs") == ["Hopper-v4", {"frame_skip": 2}]
    assert result.values["algo"]["sac"] == {
        **{"lr": 0.1, "critic_lr": 0.2, "alpha_lr": 0.3, "batch_size": 7, "buffer_size": 1000},
        **{"warmup_frames": 120, "updates_per_step": 3, "tau": 0.25, "alpha": 0.4},
        **{"learn_alpha": False, "save_buffer": False},
    }


@pytest.mark.parametrize(
    ("clips", "kwargs"),
    [(True, {"clip_actions": 50, "scale_actions": True}), (False, {"clip_actions": 50})],
)
def test_isaac_lab_s_bound_scales_actions_only_where_rl_games_does(tmp_path, clips, kwargs):
    changes = under("config", env_name="rlgpu", num_actors=-1, clip_actions=clips)
    changes |= under("env", clip_observations=4.0, clip_actions=50.0)
    values = converted(tmp_path, changes, "task.id=Lift-v0", "num_envs=10").values
    assert picked(values["task"], "simulator id kwargs") == ["isaaclab", "Lift-v0", kwargs]
    assert (values["max_frames"], values["model"]["raw_observation_clip"]) == (560, 4)


def test_a_dumped_run_brings_its_task(tmp_path):
    train = yaml.safe_load(PENDULUM)
    train["params"]["config"] |= {"env_name": "rlgpu", "num_actors": "${....task.env.numEnvs}"}
    env = {"numEnvs": "${resolve_default:9,${...num_envs}}", "subtask": "throw", "reach": [1, 2]}
    task = {"name": "AllegroKuka", "env": env, "sim": {"dt": 0.5, "use_gpu_pipeline": True}}
    dump = {"task": task, "train": train, "num_envs": 12, "pbt": {"enabled": True}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(dump | {"wandb_project": "x"}))
    result = convert(tmp_path / "config.yaml")
    assert picked(result.values["task"], "simulator id kwargs") == [
        *("isaacgym", "AllegroKukaThrow"),
        {"overrides": ["++task.env.reach=[1,2]", "++task.sim.dt=0.5"]},
    ]
    assert (result.values["num_envs"], list(result.ledger.refused)) == (12, ["pbt.enabled"])
    assert {"wandb_project", "task.sim.use_gpu_pipeline"} <= result.ledger.no_effect.keys()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algo.name": "dqn"}, "params.algo.name is dqn"),
        ({"network": {"name": "mine"}}, "params.network.name is mine, a network defined in code"),
        (under("config", gamma=..., gama=0.9), "lacks params.config.gamma. Is it misspelt as gama"),
        ({"config.gamma": "0,9"}, "params.config.gamma must be between 0 and 1, not '0,9'"),
        ({"config.mini_epochs": True}, "mini_epochs must be a whole number"),
        ({"config.horizon_length": 2.5}, "horizon_length must be a whole number"),
        ({"config.clip_value": "maybe"}, "clip_value must be true or false"),
        ({"network.mlp.units": "12"}, "units must be a list"),
        ({"config.reward_shaper": 3}, "reward_shaper must be a mapping"),
        ({"network.rnn": {"name": "gru", "units": 2}, "config.seq_length": 3}, "must divide"),
        (FORK | {"config.expl_coef_block_size": 4}, "must divide the 6 envs"),
    ],
)
def test_a_bad_value_is_named(tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        convert(written(tmp_path, changes))


@pytest.mark.parametrize("words", [(), ("task=ConnectFour",)])
def test_self_play_is_refused_where_the_task_has_no_opponent(tmp_path, words):
    duel = {"config.self_play_config": {"update_score": 0.2, "games_to_check": 50}}
    conversion = converted(tmp_path, duel, *words)
    assert ("params.config.self_play_config" in conversion.ledger.refused) == (not words)
    mapped = conversion.values["algo"].get("self_play")
    assert mapped == ({"score": 0.2, "games": 50} if words else None)
