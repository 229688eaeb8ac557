"""`python -m topodask`, for job scripts, where the command may not be on the PATH."""

from .cli import launch

if __name__ == "__main__":
    launch()
