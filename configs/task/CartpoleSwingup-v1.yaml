# @package _global_
# From the DeepMind Control Suite.
defaults:
  - _control

task:
  id: CartpoleSwingup-v1
num_envs: 96
max_frames: 1e6
model:
  log_std: 0
