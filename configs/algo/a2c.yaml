# @package _global_
num_blocks: 1
algo:
  name: a2c
  surrogate: unclipped
