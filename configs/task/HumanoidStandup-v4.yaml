# @package _global_
defaults:
  - Humanoid-v4

task:
  id: HumanoidStandup-v4
algo:
  reward_shift: 0
