# @package _global_
defaults:
  - envpool

task:
  id: HalfCheetah-v4
