"""SAPG on networks made of TorchRL's own modules.

The actor and the critic only have to read "policy_id". Here everyone borrows from everyone.
"""

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.envs import ExplorationType
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator

from sapg_torchrl.collectors import BlockCollector
from sapg_torchrl.envs import GymnasiumEnv
from sapg_torchrl.objectives import SAPGLoss, Symmetric

NUM_POLICIES = 3


class Conditioned(nn.Module):
    """An MLP on the observation and a learned vector for the row's policy."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.vectors = nn.Embedding(NUM_POLICIES, 2)
        self.mlp = MLP(in_features=4 + 2, out_features=outputs, num_cells=[64, 64])

    def forward(self, observation: Tensor, policy_id: Tensor) -> Tensor:
        return self.mlp(observation, self.vectors(policy_id))


torch.manual_seed(0)
env = GymnasiumEnv("CartPole-v1", num_envs=48, seed=0)
inputs = ["observation", "policy_id"]
actor = ProbabilisticActor(
    TensorDictModule(Conditioned(2), inputs, ["logits"]),
    in_keys=["logits"],
    distribution_class=torch.distributions.Categorical,
    return_log_prob=True,
    default_interaction_type=ExplorationType.RANDOM,
)
critic = ValueOperator(Conditioned(1), in_keys=inputs)

collector = BlockCollector(
    env, actor, num_blocks=NUM_POLICIES, frames_per_batch=48 * 32, total_frames=45_000
)
loss = SAPGLoss(actor, critic, num_policies=NUM_POLICIES, aggregation=Symmetric(), reward_scale=0.1)
optimizer = torch.optim.Adam(loss.parameters(), lr=2e-3)

for rollout in collector:
    batch = loss.prepare(rollout)
    for _ in range(3):
        for rows in torch.randperm(len(batch)).chunk(4):
            terms = loss(batch[rows])
            optimizer.zero_grad()
            sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
            optimizer.step()

for policy, figures in enumerate(collector.episodes.summary()):
    print(f"policy {policy}: return {figures['return']:.0f}")
