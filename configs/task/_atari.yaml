# @package _global_
# What the Atari presets share. EnvPool steps them, and stacks four grey frames.
defaults:
  - envpool

num_envs: 24
algo:
  horizon: 32
  epochs: 3
  minibatches: 4
  lr: 8e-4
  lr_schedule: linear
  gamma: 0.98
  lmbda: 0.92
  clip_epsilon: 0.15
  entropy_coeff: 0.01
  critic_coeff: 0.5
  clip_value: null
  reward_min: -1
  reward_max: 1
  # Games end by themselves, and final screens would cost one more pass of the CNN.
  bootstrap_timeouts: false
model:
  activation: relu
  initializer: orthogonal
  initializer_gain: 1.41
  separate_critic: false
