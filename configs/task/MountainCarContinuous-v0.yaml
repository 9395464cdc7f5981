# @package _global_
defaults:
  - _control

task:
  id: MountainCarContinuous-v0
# The run is too short to repay compilation.
compile: false
num_envs: 96
max_frames: 4e5
algo:
  gamma: 0.995
  # Without it the car learns to save fuel by standing still.
  curiosity:
    weight: 300
    lr: 3e-3
    features: 0
    mlp: [32]
model:
  log_std: 0
