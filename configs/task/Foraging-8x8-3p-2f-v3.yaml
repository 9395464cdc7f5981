# @package _global_
defaults:
  - multiagent

task:
  id: lbforaging:Foraging-8x8-3p-2f-v3
num_envs: 64
max_frames: 2.5e5
algo:
  horizon: 16
  lr: 3e-3
  gamma: 0.9
  lmbda: 0.8
model:
  mlp: [64, 64]
