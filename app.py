"""The entry point for `python app.py`, which is how a Space starts."""

from workbench.ui.server import serve

if __name__ == "__main__":
    serve()
