# @package _global_
defaults:
  - _control

task:
  id: CartPole-v1
# The run is too short to repay compilation.
compile: false
max_frames: 6e5
stop_score: 500
algo:
  horizon: 16
