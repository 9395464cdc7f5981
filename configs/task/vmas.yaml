# @package _global_
# Any VMAS scenario: add task.id=NAME.
defaults:
  - multiagent

task:
  simulator: vmas
num_envs: 384
max_frames: 3e6
algo:
  horizon: 16
  entropy_coeff: 0.0
model:
  log_std: -0.5
