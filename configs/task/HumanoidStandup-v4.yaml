# @package _global_
defaults:
  - Humanoid-v4

task:
  id: HumanoidStandup-v4
max_frames: 5e6
algo:
  reward_shift: 0
