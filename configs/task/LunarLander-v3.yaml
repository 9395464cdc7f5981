# @package _global_
defaults:
  - _control

task:
  id: LunarLander-v3
num_envs: 128
max_frames: 1.8e6
algo:
  horizon: 64
  minibatches: 12
  gamma: 0.995
  lmbda: 0.97
  lr: 2e-3
  lr_schedule: linear
  # These keep it from settling for a hover.
  reward_shift: -0.25
  entropy_coeff: 0.01
  entropy_decay: true
