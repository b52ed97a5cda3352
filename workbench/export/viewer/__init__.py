"""The viewer: plain JS and CSS that draws a trace, in the live page and in the HTML report."""

from importlib.resources import files

# In the order that they are joined.
_SCRIPTS = (
    "dom",
    "scales",
    "heatmap",
    "peaks",
    "reply",
    "lane",
    "findings",
    "diagnosis",
    "reference",
    "inspector",
    "many_rows",
    "viewer",
)


def script() -> str:
    """Defines the class `Viewer`."""
    return "\n".join(_read(f"{name}.js") for name in _SCRIPTS)


def stylesheet() -> str:
    return _read("viewer.css")


def _read(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")
