# @package _global_
# Small enough for a CPU: episodes last 100 steps, not the task's 1,000, and earn at most 5.
defaults:
  - mjlab

task:
  id: Mjlab-Cartpole-Balance
  kwargs:
    episode_length_s: 5.0
num_envs: 192
max_frames: 2.5e5
algo:
  horizon: 16
  gamma: 0.95
  lmbda: 0.9
  max_lr: 3e-3
model:
  mlp: [64, 64]
  log_std: -1.0
