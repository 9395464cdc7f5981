# @package _global_
# Any Brax env: add task.id=NAME.
task:
  simulator: brax
num_envs: 3072
max_frames: 5e7
algo:
  target_kl: 0.008
  max_lr: 1e-3
model:
  mlp: [256, 128, 64]
  separate_critic: true
