# @package _global_
# From pixels: EnvPool stacks four grey frames.
defaults:
  - envpool

task:
  id: Pong-v5
num_envs: 48
max_frames: 5e6
algo:
  horizon: 32
  epochs: 3
  minibatches: 4
  lr: 4e-4
  lr_schedule: linear
  entropy_coeff: 0.01
  critic_coeff: 0.5
  clip_value: null
  reward_min: -1
  reward_max: 1
  # Games end by themselves, and final screens would cost one more pass of the CNN.
  bootstrap_timeouts: false
model:
  mlp: [512]
  activation: relu
  initializer: orthogonal
  initializer_gain: 1.41
  separate_critic: false
