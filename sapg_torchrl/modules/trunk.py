"""The body of the network, from observations to the features that the heads read."""

import itertools
from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import recurrent_mode

from sapg_torchrl import keys
from sapg_torchrl.errors import require
from sapg_torchrl.modules.conditioning import ConditionedLinear, Policies
from sapg_torchrl.modules.encoder import ObservationEncoder
from sapg_torchrl.modules.kernels import affine, elu
from sapg_torchrl.modules.recurrent import RECURRENT_LAYERS, Recurrent
from sapg_torchrl.ranks import Ranks


class Trunk(nn.Module):
    """An encoder, an optional RNN with layer norm, then an ELU MLP.

    The policy vector joins the input of the first layer. The RNN reads its state from
    `state_key` and writes the new one to `("next", state_key)`. In TorchRL's recurrent mode,
    data `[B, T]` are sequences that start from the state stored at their first step. Data with
    one batch dimension are always independent steps.
    """

    def __init__(
        self,
        encoder: ObservationEncoder,
        *,
        vector_size: int,
        mlp: Sequence[int],
        rnn: str | None,
        rnn_units: int,
        state_key: str,
    ) -> None:
        super().__init__()
        require(
            rnn is None or rnn in RECURRENT_LAYERS,
            f"rnn must be one of {list(RECURRENT_LAYERS)} or None, not {rnn!r}.",
        )
        widths = [rnn_units, *mlp] if rnn else list(mlp)
        require(
            len(widths) > 0 and min(widths) >= 1,
            f"The network needs at least one layer, each of at least 1 unit, not {widths}.",
        )
        self.encoder = encoder
        self.state_key = state_key if rnn else None
        self.size = widths[-1]
        first = RECURRENT_LAYERS[rnn] if rnn else ConditionedLinear
        self.first = first(encoder.size, vector_size, widths[0])
        self.state_size = RECURRENT_LAYERS[rnn].states * rnn_units if rnn else 0
        self.norm = nn.LayerNorm(rnn_units) if rnn else None
        self.layers = nn.ModuleList(itertools.starmap(nn.Linear, itertools.pairwise(widths)))

    def forward(self, tensordict: TensorDictBase, policies: Policies) -> Tensor:
        x = self.encoder(tensordict)
        if self.norm is None:
            x = elu(self.first(x, policies))
        else:
            x = self.norm(self._recur(tensordict, x, policies))
        for layer in self.layers:
            x = elu(affine(x, layer))
        return x

    @torch.no_grad()
    def update_statistics(self, batch: TensorDictBase, valid: Tensor, ranks: Ranks) -> None:
        """Move the encoder's normaliser, and cut off the features that have never varied.

        Such a feature is standardised to 0, so its weights stay untrained, and on the day that
        it moves it jumps to the clip. With zero weights that changes nothing until they learn.
        """
        norm = self.encoder.norm
        if norm is not None:
            norm.update(self.encoder.features(batch), valid, ranks)
            reader = self.first.from_input if isinstance(self.first, Recurrent) else self.first
            reader.input.weight.masked_fill_(norm.dormant, 0.0)

    def _recur(self, tensordict: TensorDictBase, x: Tensor, policies: Policies) -> Tensor:
        batch = tensordict.batch_size
        state = tensordict.get(self.state_key, None)
        if state is None:
            state = x.new_zeros(*batch, self.state_size)
        restart = tensordict.get(keys.IS_INIT, None)
        if restart is None:
            restart = x.new_zeros(*batch, 1, dtype=torch.bool)

        if recurrent_mode() and len(batch) > 1:
            x, state = self.first(x, policies, state[..., 0, :], restart)
        else:
            policies = Policies(policies.ids.unsqueeze(-1), policies.vectors)
            x, state = self.first(x.unsqueeze(-2), policies, state, restart.unsqueeze(-2))
            x, state = x.squeeze(-2), state.squeeze(-2)
        tensordict.set(("next", self.state_key), state)
        return x
