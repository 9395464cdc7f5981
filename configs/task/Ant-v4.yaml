# @package _global_
defaults:
  - _control

task:
  id: Ant-v4
num_envs: 64
max_frames: 8e6
algo:
  horizon: 64
model:
  mlp: [128, 64]
  log_std: -1.2
