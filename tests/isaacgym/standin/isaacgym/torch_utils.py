"""IsaacGymEnvs imports this, but the tasks under test do not use it."""
