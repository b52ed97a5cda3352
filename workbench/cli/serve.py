"""`workbench serve`."""

from typing import Annotated

import typer

from workbench.cli.options import RemoteCode
from workbench.cli.outcome import refusals
from workbench.schema.limits import PUBLIC_MODEL_GB

_MODEL_HELP = "In public mode: a model, adapter or tokenizer that visitors may load, such as team/*. Repeatable."
_CAP_HELP = f"In public mode: the size cap for a checkpoint's weights. Default: {PUBLIC_MODEL_GB}."
_ENDPOINT_HELP = "In public mode: a server that visitors may contact. Repeatable. Default: none."
_HOST_HELP = "A name under which the page is reached, such as that of a proxy. Repeatable."
_LOGIN_HELP = "Ask for this login. Repeatable. WORKBENCH_LOGIN keeps it out of the list of processes."


def serve(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: the first free from 7860.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    open_browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Treat visitors as strangers.")] = False,
    share: Annotated[bool, typer.Option("--share", help="Get a gradio.live link. Turns on --public.")] = False,
    allow_model: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_MODEL_HELP)] = None,
    max_model_gb: Annotated[float | None, typer.Option(help=_CAP_HELP)] = None,
    allow_endpoint: Annotated[list[str] | None, typer.Option(metavar="URL", help=_ENDPOINT_HELP)] = None,
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_HOST_HELP)] = None,
    login: Annotated[list[str] | None, typer.Option(metavar="USER:PASSWORD", help=_LOGIN_HELP)] = None,
    trust_remote_code: RemoteCode = False,
) -> None:
    """Serve the page."""
    # The other commands should not wait for a web server's libraries.
    from workbench.web.hosting.config import read_server_config

    with refusals():
        config = read_server_config(
            host=host,
            hosts=allow_host or (),
            public=public,
            share=share,
            models=allow_model or (),
            max_model_gb=max_model_gb,
            endpoints=allow_endpoint or (),
            logins=login or (),
            trust_remote_code=trust_remote_code,
        )
        from workbench.web.launch import serve as serve_page

        serve_page(config, port=port, open_browser=open_browser)
