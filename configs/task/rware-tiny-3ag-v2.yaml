# @package _global_
# Deliveries are rare at first, so this takes many frames, at a small rate.
defaults:
  - multiagent

task:
  id: rware:rware-tiny-3ag-v2
  kwargs:
    agent_ids: one_hot
num_envs: 48
max_frames: 2e7
algo:
  horizon: 64
  lr: 5e-4
  lr_schedule: constant
  entropy_coeff: 0.01
  stagger: 500
model:
  activation: relu
  normalize_observation: false
