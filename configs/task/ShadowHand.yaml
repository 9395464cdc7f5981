# @package _global_
defaults:
  - isaacgym

task:
  id: ShadowHand
algo:
  clip_epsilon: 0.1
  entropy_scale: 0.005
model:
  mlp: [512, 512, 256, 128]
