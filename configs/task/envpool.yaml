# @package _global_
# Any EnvPool env: add task.id=ID.
defaults:
  - gymnasium

task:
  simulator: envpool
num_envs: 192
max_frames: 3e6
algo:
  minibatches: 8
