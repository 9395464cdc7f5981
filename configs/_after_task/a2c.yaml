# @package _global_
algo:
  epochs: 1
  clip_value: null
