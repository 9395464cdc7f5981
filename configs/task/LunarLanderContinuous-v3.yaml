# @package _global_
defaults:
  - _control

task:
  id: LunarLanderContinuous-v3
num_envs: 128
max_frames: 3e6
algo:
  horizon: 64
  minibatches: 8
  gamma: 0.995
  lmbda: 0.97
  lr: 2e-3
  lr_schedule: linear
  # These keep it from settling for a hover.
  reward_shift: -0.1
  entropy_coeff: 0.012
  entropy_decay: true
model:
  log_std: -0.5
