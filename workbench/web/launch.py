"""Start the page's server."""

import gc
import os
import signal
import sys
import tempfile
import threading
import time
from importlib import import_module
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import gradio as gr
from starlette.middleware import Middleware

from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import (
    MAX_TABS,
)
from workbench.signals import termination_handled_by
from workbench.web.caller import PageServer
from workbench.web.hosting.config import ServerConfig, read_server_config
from workbench.web.hosting.guard import RequestGuard
from workbench.web.hosting.scratch import scratch_folder
from workbench.web.open_result import WORKER
from workbench.web.page import build_page, stylesheet
from workbench.web.routes import routes
from workbench.web.zero_gpu import gpu_worker, on_zero_gpu

_ENGINE = "workbench.engines.local.engine"
_EVENTS_AT_ONCE = 4
# Gradio keeps a copy of each tab's chart and table, which nothing here reads again.
_GRADIO_SESSIONS = 8
_TIDY_S, _LAST_SAVE_S = 30, 5


def serve(config: ServerConfig | None = None, *, port: int | None = None, open_browser: bool = False) -> None:
    """Blocks until interrupted. What is not given comes from environment variables, as on a Space."""
    config = config or read_server_config()
    if config.access.public:
        # Our own calls send no token. This holds the libraries' calls to the same.
        os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
        _send_no_token()
    with (
        termination_handled_by(signal.default_int_handler),
        scratch_folder(Path(os.environ.get("GRADIO_TEMP_DIR") or tempfile.gettempdir())) as folder,
    ):
        # Gradio's own folder is by default one that all Gradio apps share.
        os.environ["GRADIO_TEMP_DIR"] = str(folder / "gradio")
        server = PageServer(config.access, folder, gpu_worker())
        if on_zero_gpu():
            # A fork in the middle of an import would wait for it for ever.
            import_module(_ENGINE)
        page = launch(server, config, port, open_browser)
        Thread(target=_keep_tidy, args=[server], daemon=True).start()
        config.hosts.extend([urlsplit(page.share_url).netloc] if page.share_url else [])
        _announce(page, config)
        Thread(target=_warm_up, name=WORKER, daemon=True).start()
        page.block_thread()
        _stop_runs(server)
    if any(thread.name == WORKER for thread in threading.enumerate()):
        # Python's own exit would abort in a thread that is inside torch.
        sys.stdout.flush()
        os._exit(0)


def _warm_up() -> None:
    """While the visitor reads the page, and not after they press Run."""
    for module in (_ENGINE, "transformers.models.llama.modeling_llama"):
        import_module(module)
    # The first model to load would compile the names of every architecture's tensors.
    import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("llama")
    # Or each full collection would walk all that the libraries hold, which takes as long as several tokens.
    gc.freeze()


def _send_no_token() -> None:
    """The library read its variable when it was imported. If this no longer applies, it must not pass unseen."""
    constants = vars(import_module("huggingface_hub.constants"))
    if "HF_HUB_DISABLE_IMPLICIT_TOKEN" not in constants:
        raise WorkbenchError("This huggingface_hub cannot be kept from sending your token. Upgrade decode-workbench.")
    constants["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = True


def _keep_tidy(server: PageServer) -> None:
    while True:
        time.sleep(_TIDY_S)
        server.tidy()


def _stop_runs(server: PageServer) -> None:
    """Each saves what it has as it ends."""
    for result in server.results.all():
        result.stop()
    deadline = time.monotonic() + _LAST_SAVE_S
    while any(each.is_busy for each in server.results.all()) and time.monotonic() < deadline:
        time.sleep(0.05)


def launch(server: PageServer, config: ServerConfig, port: int | None, opens: bool = False) -> gr.Blocks:
    page = build_page(server)
    page.queue(api_open=False, max_size=MAX_TABS, default_concurrency_limit=_EVENTS_AT_ONCE)
    guard = Middleware(RequestGuard, uploads=server.scratch / "uploads", config=config)
    try:
        page.launch(
            server_name=config.host,
            server_port=port,
            inbrowser=opens,
            share=config.share,
            auth=config.logins or None,
            app_kwargs={"middleware": [guard], "routes": routes(server)},
            prevent_thread_lock=True,
            quiet=True,
            theme=_theme(),
            head=f"<style>{stylesheet()}</style>",
            footer_links=[],
            state_session_capacity=_GRADIO_SESSIONS,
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
    return page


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
