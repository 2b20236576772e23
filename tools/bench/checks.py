"""How long a warm check takes. Users can measure that too, so its code is in the package."""

from autograder.commands.check_times import TITLE, run, table

__all__ = ["TITLE", "run", "table"]
