# @package _global_
defaults:
  - Humanoid-v4

task:
  id: HumanoidStandup-v4
max_frames: 6e5
algo:
  reward_shift: 0
