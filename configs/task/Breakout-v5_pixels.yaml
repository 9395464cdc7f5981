# @package _global_
defaults:
  - Pong-v5

task:
  id: Breakout-v5
  kwargs:
    # A policy that never serves the ball would otherwise play for 27,000 steps.
    max_episode_steps: 3000
max_frames: 2e5
stop_score: null
