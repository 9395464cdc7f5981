# @package _global_
num_blocks: 1
algo:
  name: sac
model:
  squash: true
  state_dependent_std: true
