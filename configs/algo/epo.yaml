# @package _global_
num_blocks: 64
algo:
  name: epo
  evolution:
    every: 20
