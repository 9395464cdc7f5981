"""The `sapg` command: the only code that knows about Hydra and the config tree."""
