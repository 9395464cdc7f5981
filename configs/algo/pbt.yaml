# @package _global_
num_blocks: 8
algo:
  name: pbt
