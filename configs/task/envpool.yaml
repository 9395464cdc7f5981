# @package _global_
# Any EnvPool env: add task.id=ID.
defaults:
  - gymnasium

task:
  simulator: envpool
num_envs: 192
max_frames: 5e6
model:
  mlp: [128, 128]
