"""Load the installed packages that add channels, cameras or formats."""

from importlib.metadata import entry_points


def load_plugins() -> None:
    """Import each module in the `rangesight.plugins` entry point group; it registers its parts."""
    for entry_point in entry_points(group="rangesight.plugins"):
        entry_point.load()
