"""From a config and the user's choices to a preset's values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sapg_torchrl.algorithms import TrainConfig
from sapg_torchrl.app.config.parsing import typed
from sapg_torchrl.app.importers.conversion import Conversion, given_options, lacks_of_task, merge
from sapg_torchrl.app.importers.rl_games import env_keys
from sapg_torchrl.app.importers.rl_games.amp_keys import with_motion_priors
from sapg_torchrl.app.importers.rl_games.config_files import Document, load
from sapg_torchrl.app.importers.rl_games.network_keys import normalizer
from sapg_torchrl.app.importers.rl_games.older_keys import modernize
from sapg_torchrl.app.importers.rl_games.ppo_keys import on_policy
from sapg_torchrl.app.importers.rl_games.run_keys import reward_options, run_options
from sapg_torchrl.app.importers.rl_games.sac_keys import off_policy
from sapg_torchrl.app.importers.sections import UNREAD, Ledger, Section, Unknown
from sapg_torchrl.errors import require

_ALGOS = ("a2c_continuous", "a2c_discrete", "amp_continuous", "sac")
_MAY_OPPOSE = ("selfplay", "custom", None)
_EXPERIMENTS = ("experiments", "experiment_config1", "start_exp", "start_sub_exp")


def convert(
    path: Path, overrides: Sequence[str] = (), num_envs_if_absent: int | None = None
) -> Conversion:
    """Convert the config at `path`. `overrides` are words of `sapg train`, and win over it."""
    given = given_options(overrides)
    chosen = given.pop("task", {})
    # Another simulator's id is not the name of one of IsaacGymEnvs' task files.
    task_id = chosen.get("id") if chosen.get("simulator", "isaacgym") == "isaacgym" else None
    document = load(path, task_id, given.get("num_envs"))
    ledger = Ledger()
    ledger.no_effect |= dict.fromkeys(document.repeated, "a later key of that name replaces it")
    root = Section(document.content, ledger)
    train = root if "params" in root.data else root.section("train")
    params = train.section("params")
    config = params.section("config")
    name = params.section("algo").text("name")
    require(
        name in _ALGOS,
        f"{params.path}algo.name is {name}, which has no counterpart. "
        f"Only {', '.join(_ALGOS)} can be imported.",
    )

    modernize(params)
    num_envs = _num_envs(config, given.get("num_envs"), num_envs_if_absent)
    if name == "sac":
        values = off_policy(params, num_envs)
    elif name == "amp_continuous":
        values = with_motion_priors(params, num_envs)
    else:
        values = on_policy(params, num_envs, continuous=name == "a2c_continuous")
    values["algo"] |= reward_options(config.section("reward_shaper"))
    values["model"] |= normalizer(config, values["model"])
    values = {
        "task": _task(root, params, document, chosen, values["model"]),
        "num_envs": num_envs or 1,
        **run_options(params, (num_envs or 1) * values["algo"]["horizon"]),
        **values,
    }
    if values["task"]["simulator"] not in _MAY_OPPOSE and values["algo"].pop("self_play", None):
        config.refuse("self_play_config", "it needs task=selfplay")
    root.section("pbt").only("enabled", [False], "use algo=pbt, which runs in one process")
    root.section("pbt").skip_rest("there is no population of processes")
    train.skip(UNREAD, *_EXPERIMENTS, "asymmetric_obs", "player")
    if train is not root:
        root.skip_rest("IsaacGymEnvs' own, used only where another key refers to it")
    root.close()

    values = merge(values, given)
    if not ledger.needs:
        typed(TrainConfig, values)
    if name == "sac":
        return Conversion("rl_games", "sac", values, ledger)
    algo = "sapg" if values.get("num_blocks", 1) > 1 else "ppo"
    return Conversion("rl_games", algo, values, ledger)


def _num_envs(config: Section, given: int | None, if_absent: int | None) -> int | None:
    if given is not None:
        config.skip("num_envs= replaces it", "num_actors")
        return given
    if isinstance(config.data.get("num_actors"), Unknown):
        config.skip("it has no value", "num_actors")
    elif (count := config.count("num_actors", -1, -1)) > 0:
        return count
    if if_absent is None:
        config.ledger.needs.append("The config does not give the number of envs. Add num_envs=N.")
    return if_absent


def _task(
    root: Section,
    params: Section,
    document: Document,
    chosen: dict[str, Any],
    model: dict[str, Any],
) -> dict[str, Any]:
    """Return the options under `task`, and add to `model` those that stand in for the env's."""
    config = params.section("config")
    ledger = params.ledger
    stated = env_keys.simulator_of(root, params, document.task)
    simulator = chosen.get("simulator", stated)
    task: dict[str, Any] = {"simulator": simulator, "id": None}
    task["clip_actions"] = config.flag("clip_actions", True)
    task["action_mask"] = config.flag("use_action_masks")
    if "critic" not in model:
        task["critic_keys"] = []
    settings = Section(document.task_settings, ledger, "task.")
    if stated is None or simulator != stated:
        model |= env_keys.observation_bound(params.section("env"))
        env_keys.replaced(config.section("env_config"), chosen)
        for section in (params.section("env"), root.section("task"), settings):
            section.refuse_rest(env_keys.NOT_CARRIED_OVER)
    else:
        task |= env_keys.described(params, stated)
        if stated == "isaaclab":
            task_changes, model_changes = env_keys.isaac_lab(
                params.section("env"), task["clip_actions"], "critic" in model
            )
            task |= task_changes
            model |= model_changes
        elif document.task is not None:
            task |= env_keys.from_task_file(settings, document.task)
        elif stated == "isaacgym":
            task |= env_keys.dumped(root.section("task"))
    task = merge(task, chosen)
    name = config.text("env_name", "")
    if simulator is None:
        cause = "does not say which env it is for" if name == "rlgpu" else "has no counterpart"
        ledger.needs.append(
            f"{config.path}env_name={name} {cause}. Name the env: task=SIMULATOR task.id=ID, "
            "or task=custom task.factory=package.module.function."
        )
    else:
        ledger.needs += lacks_of_task(task)
    return task
