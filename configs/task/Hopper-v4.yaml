# @package _global_
defaults:
  - _control

task:
  id: Hopper-v4
num_envs: 64
max_frames: 1e6
algo:
  horizon: 64
  # With the whole bonus for staying up, it learns to stand still.
  reward_shift: -0.5
