# @package _global_
# PPO for several agents, with a critic that sees the others.
num_blocks: 1
algo:
  name: mappo
