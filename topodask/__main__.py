"""`python -m topodask`, for job scripts that must name their interpreter."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="topodask")
