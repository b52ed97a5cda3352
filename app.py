"""The entry point for `python app.py`, which is how a Space starts. It is set up by environment variables."""

import sys

from workbench import WorkbenchError
from workbench.web.launch import serve

if __name__ == "__main__":
    try:
        serve()
    except WorkbenchError as error:
        sys.exit(f"error: {error}")
