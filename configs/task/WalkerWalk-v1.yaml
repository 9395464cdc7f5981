# @package _global_
defaults:
  - _dm_control

task:
  id: WalkerWalk-v1
max_frames: 6e5
algo:
  minibatches: 8
  lr_schedule: linear
  gamma: 0.97
  lmbda: 0.9
model:
  mlp: [128, 128]
  log_std: -0.3
