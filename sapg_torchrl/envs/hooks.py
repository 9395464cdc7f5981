"""Optional methods that any env may have. `SimulatorEnv` documents them."""

from collections.abc import Mapping

from torchrl.envs import EnvBase


def curriculum(env: EnvBase) -> dict[str, float]:
    """Return the env's difficulty as Python floats, which any checkpoint loader accepts."""
    return _scalars(env, "curriculum")


def set_curriculum(env: EnvBase, state: Mapping[str, float]) -> None:
    """Restore the env's difficulty, if one was saved."""
    if state:
        env.set_curriculum(state)


def freeze_curriculum(env: EnvBase) -> None:
    """Stop the env's difficulty from changing, if it has a way to."""
    if hasattr(env, "freeze_curriculum"):
        env.freeze_curriculum()


def env_metrics(env: EnvBase) -> dict[str, float]:
    """Return the env's own figures and its difficulty, named as in the log."""
    groups = {"env": _scalars(env, "metrics"), "curriculum": curriculum(env)}
    return {f"{group}/{name}": x for group, named in groups.items() for name, x in named.items()}


def _scalars(env: EnvBase, method: str) -> dict[str, float]:
    hook = getattr(env, method, None)
    return {name: float(value) for name, value in hook().items()} if callable(hook) else {}
