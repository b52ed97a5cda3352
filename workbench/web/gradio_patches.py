"""Gradio keeps a copy of the page for every tab, with all that was typed or shown, in case a deep link is asked for.

That route is closed here, so the copies would only hold on to memory and to keys.
"""

import gradio as gr
from gradio.state_holder import SessionState

from workbench.schema.errors import WorkbenchError


def keep_no_values() -> None:
    patch(SessionState, "_update_value_in_config", lambda *_: None)


def patch(owner: object, name: str, value: object) -> None:
    """These patches protect keys, so one that would silently do nothing stops the start."""
    if not hasattr(owner, name):
        raise WorkbenchError(
            f"A library no longer has `{name}`, which the workbench replaces to protect keys. Install the versions "
            "that requirements.txt allows, or upgrade decode-workbench."
        )
    setattr(owner, name, value)


def drop_copy(page: gr.Blocks, session: str | None) -> None:
    """The rest of the session stays, since a tab that only lost its connection still needs its `gr.State`."""
    if state := page.state_holder.session_data.get(session or ""):
        state.config_values = {}
