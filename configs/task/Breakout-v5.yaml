# @package _global_
# From the console's memory.
defaults:
  - Pong-v5

task:
  id: Breakout-v5
  kwargs:
    ram: true
    # A policy that never serves the ball would otherwise play for 27,000 steps.
    max_episode_steps: 3000
num_envs: 96
max_frames: 2e7
model:
  mlp: [256, 128]
