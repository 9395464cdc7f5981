# @package _global_
num_blocks: 1
algo:
  name: ppo
