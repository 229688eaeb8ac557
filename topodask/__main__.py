"""`python -m topodask`, for job scripts, where the command may not be on the PATH."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="topodask")
