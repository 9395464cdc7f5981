# @package _global_
num_blocks: 6
algo:
  name: cpo
  coupling:
    coeff: 0.001
