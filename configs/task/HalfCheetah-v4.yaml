# @package _global_
defaults:
  - _control

task:
  id: HalfCheetah-v4
# The run is too short to repay compilation.
compile: false
max_frames: 7.68e5
algo:
  minibatches: 8
  max_lr: 1e-2
