"""Keeping an env's NaNs and infinities out of everything that learns."""

import logging
from collections.abc import Sequence

import torch
from tensordict import NestedKey
from torch import Tensor, nn

from sapg_torchrl import keys
from sapg_torchrl.rows import finite_rows, where_rows

logger = logging.getLogger(__name__)

Entries = dict[NestedKey, Tensor]
"""One step's tensors by full key. Compiled functions check these far faster than TensorDicts."""

_NEVER = torch.iinfo(torch.int64).max


class NumberGuard(nn.Module):
    """Replaces numbers that are not finite, and rules out the rows that held them.

    A bad observation gives way to the env's last good one, and costs two rows: the step that led
    to it and the step taken on it. A bad reward becomes 0 and costs its row. All of this stays on
    the device until `warn` is called.

    Args:
        observed: The floating-point observations to watch.
        num_envs: N.
        device: Where the steps are.

    Attributes:
        stale: `[N, 1]`, the policy is about to read a replaced observation.
        steps: How many steps each env has taken.
        dropped: How many rows have been ruled out.
        first_bad: `[N, fields]`, the first step with a bad number since the last `warn`.
    """

    stale: Tensor
    steps: Tensor
    dropped: Tensor
    first_bad: Tensor

    def __init__(self, observed: Sequence[NestedKey], num_envs: int, device: torch.device) -> None:
        super().__init__()
        self.observed, self.fields = list(observed), [*observed, "reward"]
        self.register_buffer("stale", torch.zeros(num_envs, 1, dtype=torch.bool))
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("dropped", torch.tensor(0))
        self.register_buffer("first_bad", torch.full((num_envs, len(self.fields)), _NEVER))
        self.to(device)
        self._incidents = 0

    def start(self, observations: Entries) -> Entries:
        """Return a reset's observations, with zeros for bad ones."""
        bad = {key: ~finite_rows([observations[key]]) for key in self.observed}
        self._note([*bad.values(), torch.zeros_like(self.stale)])
        return observations | {key: where_rows(bad[key], 0.0, observations[key]) for key in bad}

    def step(
        self, before: Entries, outcome: Entries, following: Entries
    ) -> tuple[Entries, Entries]:
        """Return a step's `outcome` and the `following` observations, both finite.

        Args:
            before: What the policy read.
            outcome: The step's "next" entries. They come back with "final_observation_lost", and
                with `keys.MASK` for the row.
            following: What the policy reads next, which differs where an episode ended.
        """
        outcome, following, done = dict(outcome), dict(following), outcome["done"]
        lost = outcome.get(keys.FINAL_LOST, torch.zeros_like(done))
        bad_reward = ~outcome["reward"].isfinite()
        outcome["reward"] = torch.where(bad_reward, 0.0, outcome["reward"])
        spoilt, bad = self.stale | bad_reward, []
        for key in self.observed:
            bad.append(~finite_rows([following[key]]))
            following[key] = where_rows(bad[-1], before[key], following[key])
            # At an episode's end this is no fault: it is how envs say that they have lost it.
            missing = ~finite_rows([outcome[key]])
            outcome[key] = where_rows(missing, before[key], outcome[key])
            spoilt, lost = spoilt | (missing & ~done), lost | (missing & done)

        valid = outcome.get(keys.VALID, torch.ones_like(done))
        self.steps.add_(1)
        self.dropped.add_((valid & spoilt).sum())
        self._note([*bad, bad_reward])
        return outcome | {keys.FINAL_LOST: lost, keys.MASK: valid & ~spoilt}, following

    def warn(self, where: str = "") -> None:
        """Log the first bad number since the last call, if there was one. This reads the device.

        An env that stays broken would fill the log, so warnings get ever rarer. `where` follows
        the env's number in the message.
        """
        step, place = (int(x) for x in self.first_bad.flatten().min(0))
        if step == _NEVER:
            return
        envs = int((self.first_bad < _NEVER).any(1).sum())
        self.first_bad.fill_(_NEVER)
        self._incidents += 1
        if self._incidents <= 10 or self._incidents.bit_count() == 1:
            env, field = divmod(place, len(self.fields))
            logger.warning(
                "Env %d%s gave NaN or infinity in %s at step %d%s. Rows dropped so far: %d.",
                *(env, where, keys.dotted(self.fields[field]), step),
                f", and {envs - 1} more envs did too" if envs > 1 else "",
                int(self.dropped),
            )

    def _note(self, bad: list[Tensor]) -> None:
        flags = torch.cat(bad, -1)
        self.stale.copy_(flags[:, :-1].any(-1, keepdim=True))
        self.first_bad.copy_(torch.where(flags, self.first_bad.minimum(self.steps), self.first_bad))
