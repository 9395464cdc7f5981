"""A recording of an env, which the checks read."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from sapg_torchrl import keys
from sapg_torchrl.actions import ActionBounds
from sapg_torchrl.specs import EnvSpecs, is_index

Policy = Callable[[TensorDictBase], Tensor]
"""From the env's present output `[N]` to an action `[N, ...]`."""


@dataclass
class Trace:
    """T steps of N envs, copied to the CPU as they happened.

    Attributes:
        specs: The env's specs.
        before: `[T, N]`, what each action was chosen from.
        reached: `[T, N]`, each step's "next".
        following: `[T, N]`, what the next action would be chosen from, after any reset.
        off_spec: The outputs that did not fit their specs.
        overwritten: The entries that the env changed after it had returned or received them.
    """

    specs: EnvSpecs
    before: TensorDictBase
    reached: TensorDictBase
    following: TensorDictBase
    off_spec: list[str]
    overwritten: list[str]

    def flag(self, name: str) -> Tensor:
        """Return a flag under "next" as `[T, N]`. An env without it has only ordinary steps."""
        default = torch.full((*self.reached.shape, 1), name == keys.VALID)
        return self.reached.get(name, default).squeeze(-1)

    def ages(self) -> Tensor:
        """Return `[T, N]`: the real steps of the episode so far, this one included."""
        steps = self.flag(keys.VALID).cumsum(0)
        at_last_end = torch.where(self.flag("done"), steps, 0).cummax(0).values.roll(1, 0)
        at_last_end[0] = 0
        return steps - at_last_end

    def groups(self, steps: TensorDictBase) -> dict[str, Tensor]:
        """Return what the actor and the critic read in `steps`, each flat: `[T, N, size]`."""
        roles = {"actor": self.specs.observation, "critic": self.specs.critic_observation}
        return {
            role: torch.cat(
                [steps[key].reshape(*steps.shape, -1).double() for key in spec.keys(True, True)], -1
            )
            for role, spec in roles.items()
            if spec is not None
        }


def record(env: EnvBase, steps: int, policy: Policy | None, *, scribble: bool = False) -> Trace:
    """Reset the env and step it. Without a policy, every recording takes the same random actions.

    With `scribble`, each output is zeroed once it is copied, as its owner is free to do.
    """
    specs = EnvSpecs.from_env(env)
    policy = policy or _random_policy(env, specs)
    off_spec: list[str] = []
    held: list[tuple[TensorDictBase, TensorDictBase]] = []

    def keep(given: TensorDictBase) -> TensorDictBase:
        copy = given.clone().cpu()
        held.append((given, copy))
        return copy

    current = env.reset()
    off_spec += _misfits(current, env.observation_spec, env.full_done_spec)
    starts, reached = [keep(current)], []
    for _ in range(steps):
        given = current.clone()
        if scribble:
            for output, _copy in held:
                output.zero_()
            held.clear()
        given[env.action_key] = policy(given).to(env.device or "cpu", copy=True)
        keep(given.select(env.action_key))
        stepped, current = env.step_and_maybe_reset(given)
        outcome = stepped["next"]
        off_spec += _misfits(
            outcome, env.observation_spec, env.full_done_spec, env.full_reward_spec
        )
        reached.append(keep(outcome))
        starts.append(keep(current).select(*starts[0].keys(True, True)))
    overwritten = {
        str(key)
        for output, copy in held
        for key, value in copy.items(True, True)
        if not torch.allclose(output[key].cpu(), value, rtol=0, atol=0, equal_nan=True)
    }
    stacked = torch.stack(starts)
    return Trace(
        specs, stacked[:-1], torch.stack(reached), stacked[1:], off_spec, sorted(overwritten)
    )


def _random_policy(env: EnvBase, specs: EnvSpecs) -> Policy:
    # Many simulators draw from the global generator, so the actions must not.
    generator = torch.Generator().manual_seed(0)
    spec, shape = specs.action, (*env.batch_size, *specs.action.shape)
    if is_index(spec):
        return lambda _: torch.randint(int(spec.n), shape, generator=generator)
    bounds = ActionBounds(spec)
    # A little beyond the bounds, so that an env that clamps in place is found out.
    return lambda _: (
        bounds.center + bounds.radius * 2.2 * (torch.rand(shape, generator=generator) - 0.5)
    )


def _misfits(output: TensorDictBase, *specs: TensorDictBase) -> list[str]:
    found = []
    for key, spec in (item for group in specs for item in group.items(True, True)):
        value = output.get(key, None)
        if value is None:
            found.append(f"{key!r} is missing")
        elif (value.shape, value.dtype) != (spec.shape, spec.dtype):
            found.append(
                f"{key!r} is {value.dtype} {list(value.shape)}, but its spec says "
                f"{spec.dtype} {list(spec.shape)}"
            )
        elif not (value.isfinite().all() and spec.is_in(value)):
            found.append(f"{key!r} is not finite, or outside its spec")
    return found
