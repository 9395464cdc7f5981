"""Running the present networks over stored steps, without gradients."""

from collections.abc import Callable, Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.modules import set_recurrent_mode

from sapg_torchrl import keys
from sapg_torchrl.rows import where_rows

# Steps are evaluated at least this many at a time, and otherwise as many as the rollout did.
_SMALLEST_CHUNK = 8192


class Replay:
    """Evaluates sequences `[B, T]` one step at a time, as a collector would have.

    Args:
        networks: Writes the networks' outputs into independent steps `[B]`, and returns the
            action distribution.
        in_keys: What the networks read.
        out_keys: What they write. An entry `("next", key)` is recurrent state.
        value_key: Where they write the value.
        keeps_memory: Recurrent state is not zeroed when an episode starts.
    """

    def __init__(
        self,
        networks: Callable[[TensorDictBase], torch.distributions.Distribution],
        in_keys: Sequence[NestedKey],
        out_keys: Sequence[NestedKey],
        value_key: NestedKey,
        *,
        keeps_memory: bool = False,
    ) -> None:
        self._keeps_memory = keeps_memory
        self._networks = networks
        self._in_keys = in_keys
        self._value_key = value_key
        self.state_keys = keys.carried(out_keys)

    def run(self, data: TensorDictBase, action_key: NestedKey) -> tuple[TensorDictBase, Tensor]:
        """Return `data` with the networks' outputs, and the log-probabilities of its actions.

        Recurrent state starts from what is stored at the first step.
        """
        steps: list[TensorDictBase] = []
        log_probs = []
        with set_recurrent_mode(False):
            for step in data.unbind(1):
                step = step.copy()
                for key in self.state_keys if steps else ():
                    step[key] = steps[-1]["next", key]
                    if not self._keeps_memory:
                        step[key] = where_rows(step[keys.IS_INIT], 0.0, step[key])
                log_probs.append(self._networks(step).log_prob(step[action_key]))
                steps.append(step.exclude(keys.VALUE_LOGITS))
        return torch.stack(steps, 1), torch.stack(log_probs, 1)

    def next_values(self, data: TensorDictBase, *, at_episode_ends: bool) -> Tensor:
        """Return V(s'), `[B, T, K]`, for steps that hold their value and next recurrent state.

        Within an episode it is the next step's value. Final observations need a pass of their
        own, over every step since shapes are static; without `at_episode_ends` that is skipped
        and the result there is meaningless.
        """
        successors = data["next"].select(*self._in_keys, strict=False)
        successors[keys.POLICY_ID] = data[keys.POLICY_ID]
        if self.state_keys:
            successors[keys.IS_INIT] = torch.zeros_like(data[keys.IS_INIT])
        if not at_episode_ends:
            last = self._values(successors[:, -1]).unsqueeze(1)
            return torch.cat([data[self._value_key][:, 1:], last], 1)
        # Cut along time, which keeps the rows in the order of their blocks.
        chunks = successors.split(-(-_SMALLEST_CHUNK // len(data)), 1)
        return torch.cat([self._values(x.reshape(-1)).unflatten(0, x.shape) for x in chunks], 1)

    def _values(self, steps: TensorDictBase) -> Tensor:
        with set_recurrent_mode(False):
            self._networks(steps)
        return steps[self._value_key]
