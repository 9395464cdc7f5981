# @package _global_
# Small enough for a CPU.
defaults:
  - brax

task:
  id: inverted_pendulum
num_envs: 192
max_frames: 3e5
model:
  mlp: [64, 64]
