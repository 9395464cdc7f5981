# @package _global_
# The population mutates the entropy coefficient, so a preset's decay of it is dropped.
algo:
  entropy_decay: false
