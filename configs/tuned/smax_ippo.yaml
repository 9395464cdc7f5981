# @package _global_
# A dead unit sees nothing, so its own critic values every death alike, and too highly.
# Advantages must reach the battle's end instead, or the team learns to die early.
num_envs: 64
algo:
  horizon: 64
  lmbda: 0.98
