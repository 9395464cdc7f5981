"""`python -m sapg_torchrl` is the `sapg` command."""

from sapg_torchrl.app.cli import main

if __name__ == "__main__":
    main()
