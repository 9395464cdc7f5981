# @package _global_
# Any Isaac Lab task: add task.id=ID.
task:
  simulator: isaaclab
num_envs: 6144
max_frames: 1e9
algo:
  epochs: 5
model:
  mlp: [512, 256, 128]
