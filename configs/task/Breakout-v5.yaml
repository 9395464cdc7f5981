# @package _global_
# From the console's memory.
defaults:
  - _atari

task:
  id: Breakout-v5
  kwargs:
    ram: true
    # A policy that never serves the ball would otherwise play for 27,000 steps.
    max_episode_steps: 3000
max_frames: 3.5e5
model:
  mlp: [256, 128]
