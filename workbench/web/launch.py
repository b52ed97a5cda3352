"""Start the page's server."""

import os
import signal
import sys
import tempfile
import threading
from importlib import import_module
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import gradio as gr
from starlette.middleware import Middleware

from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import (
    MAX_SERVER_RUNS,
    MAX_TRACE_BYTES,
    MAX_WAITING_RUNS,
    PUBLIC_TABS,
    PUBLIC_UPLOAD_BYTES,
)
from workbench.signals import termination_handled_by
from workbench.web.gradio_patches import keep_no_values, patch
from workbench.web.hosting.config import ServerConfig, read_server_config
from workbench.web.hosting.guard import RequestGuard
from workbench.web.hosting.scratch import scratch_folder
from workbench.web.hosting.visitors import Presence
from workbench.web.page import build_page, stylesheet
from workbench.web.session import WORKER
from workbench.web.zero_gpu import on_zero_gpu

_ENGINE = "workbench.engines.local.engine"
# Every run that goes or waits holds a thread, and Stop must still find one.
_THREADS = 2 * MAX_WAITING_RUNS + MAX_SERVER_RUNS + 40
# For everything but runs, so that one person's large file does not hold up the rest.
_EVENTS_AT_ONCE = 4


def serve(config: ServerConfig | None = None, *, port: int | None = None, open_browser: bool = False) -> None:
    """Blocks until interrupted. What is not given comes from environment variables, as on a Space."""
    config = config or read_server_config()
    if config.access.public:
        # Our own calls send no token. This holds the libraries' calls to the same.
        os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
        patch(import_module("huggingface_hub.constants"), "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with (
        termination_handled_by(signal.default_int_handler),
        scratch_folder(Path(os.environ.get("GRADIO_TEMP_DIR") or tempfile.gettempdir())) as folder,
    ):
        # Gradio serves whatever lies in its folder, which by default all Gradio apps share.
        os.environ["GRADIO_TEMP_DIR"] = str(folder)
        keep_no_values()
        page = build_page(config.access, presence := Presence())
        if on_zero_gpu():
            # A fork in the middle of an import would wait for it for ever.
            import_module(_ENGINE)
        _launch(
            page, config, Middleware(RequestGuard, folder=folder, config=config, presence=presence), port, open_browser
        )
        config.hosts.extend([urlsplit(page.share_url).netloc] if page.share_url else [])
        _announce(page, config)
        # Import torch while the visitor reads the page, not after they press Run.
        Thread(target=import_module, args=[_ENGINE], name=WORKER, daemon=True).start()
        page.block_thread()
    if any(thread.name == WORKER for thread in threading.enumerate()):
        # Python's own exit would abort in a thread that is inside torch.
        sys.stdout.flush()
        os._exit(0)


def _launch(page: gr.Blocks, config: ServerConfig, guard: Middleware, port: int | None, opens: bool) -> None:
    public = config.access.public is not None
    page.queue(api_open=False, max_size=PUBLIC_TABS, default_concurrency_limit=_EVENTS_AT_ONCE)
    try:
        page.launch(
            server_name=config.host,
            server_port=port,
            inbrowser=opens,
            share=config.share,
            auth=config.logins or None,
            app_kwargs={"middleware": [guard]},
            prevent_thread_lock=True,
            quiet=True,
            theme=_theme(),
            head=f"<style>{stylesheet()}</style>",
            footer_links=[],
            max_file_size=PUBLIC_UPLOAD_BYTES if public else MAX_TRACE_BYTES,
            max_threads=_THREADS,
            state_session_capacity=PUBLIC_TABS,
            run_history=False,
            enable_monitoring=False,
            mcp_server=False,
            pwa=False,
            ssr_mode=False,
        )
    except OSError as error:
        raise WorkbenchError(
            f"Cannot listen on {config.host}{f', port {port}' if port else ''}: the port is taken or the "
            "address is not this machine's. Choose another with --port or --host."
        ) from error


def _announce(page: gr.Blocks, config: ServerConfig) -> None:
    print(f"Decode Workbench is at {page.local_url} (Ctrl-C stops it)", flush=True)
    if page.share_url:
        print(f"Anyone can reach it at {page.share_url}", flush=True)
    if public := config.access.public:
        print(
            f"Public mode. Models: {', '.join(public.models)}, up to {public.max_model_gb:g} GB. "
            f"Endpoints: {', '.join(public.endpoints) or 'none'}.",
            flush=True,
        )
    if config.made_login:
        ((user, password),) = config.logins
        print(f"Other machines can reach it, so it asks for a login. User: {user}  Password: {password}", flush=True)


def _theme() -> gr.themes.Base:
    # System fonts, so that the page fetches nothing from elsewhere.
    sans = [gr.themes.Font(name) for name in ("system-ui", "sans-serif")]
    mono = [gr.themes.Font(name) for name in ("ui-monospace", "monospace")]
    theme: gr.themes.Base = gr.themes.Base(primary_hue="blue", neutral_hue="slate", font=sans, font_mono=mono)
    return theme
