"""Holds the module through which `make` reaches the tasks."""
