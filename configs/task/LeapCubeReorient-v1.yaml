# @package _global_
# Each env takes about 170 MB, so there are few, with long rollouts.
defaults:
  - envpool

task:
  id: LeapCubeReorient-v1
num_envs: 24
max_frames: 1e8
algo:
  horizon: 128
model:
  mlp: [512, 256, 128]
