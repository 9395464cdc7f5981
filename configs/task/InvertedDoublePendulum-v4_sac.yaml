# @package _global_
# PPO falls from about a tenth of the starts, which it seldom sees once episodes are long. A replay
# buffer keeps them.
defaults:
  - InvertedDoublePendulum-v4
  - override /algo: sac

compile: true
num_envs: 32
max_frames: 1.5e5
algo:
  horizon: 4
  reward_scale: 0.1
  sac:
    updates_per_step: 6
    alpha: 0.1
model:
  # The statistics would be those of a balanced pole, by which a hard start is off the scale.
  normalize_observation: false
