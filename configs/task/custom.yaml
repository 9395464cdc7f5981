# @package _global_
# Your own EnvBase: add task.factory=package.module.function.
task:
  simulator: custom
