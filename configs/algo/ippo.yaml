# @package _global_
# PPO for several agents, each valued on its own observation.
num_blocks: 1
algo:
  name: ippo
task:
  critic_keys: []
