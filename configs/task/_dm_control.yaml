# @package _global_
# What the presets for the DeepMind Control Suite share. EnvPool steps them.
defaults:
  - _control

# The runs are too short to repay compilation.
compile: false
num_envs: 64
algo:
  horizon: 32
  epochs: 4
  lr: 1e-3
model:
  log_std: 0
