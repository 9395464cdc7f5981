# @package _global_
defaults:
  - _control

task:
  id: Humanoid-v4
num_envs: 64
max_frames: 5e6
algo:
  horizon: 64
model:
  mlp: [256, 128]
  log_std: -0.7
