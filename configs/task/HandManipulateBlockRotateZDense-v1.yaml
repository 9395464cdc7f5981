# @package _global_
# The Shadow hand. Each env takes about 40 MB.
defaults:
  - envpool

task:
  id: HandManipulateBlockRotateZDense-v1
num_envs: 48
max_frames: 2e7
algo:
  horizon: 64
model:
  mlp: [256, 256]
