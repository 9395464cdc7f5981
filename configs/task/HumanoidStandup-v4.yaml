# @package _global_
defaults:
  - Humanoid-v4

task:
  id: HumanoidStandup-v4
# The run is too short to repay compilation.
compile: false
max_frames: 2.5e5
algo:
  reward_shift: 0
