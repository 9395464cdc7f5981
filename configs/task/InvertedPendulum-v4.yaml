# @package _global_
defaults:
  - _control

task:
  id: InvertedPendulum-v4
# The run is too short to repay compilation.
compile: false
max_frames: 3e5
algo:
  horizon: 16
