from typing import Annotated

import typer
from typer import Option

from agentctl.cli.server_options import Cors, Host, NoAuth, Port, PublicUrl, Store, TargetArgument


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    app.command(epilog="Limits and the other settings are AGENTCTL_* variables: see docs/settings.md.")(serve)


def serve(
    target: TargetArgument = None,
    host: Host = None,
    port: Port = None,
    public_url: PublicUrl = None,
    store: Store = None,
    cors: Cors = None,
    no_auth: NoAuth = None,
    workers: Annotated[str | None, Option(metavar="NUMBER", help="How many processes serve.", show_default="1")] = None,
    allow_private_webhooks: Annotated[
        bool | None, Option("--allow-private-webhooks", help="Send push notifications to private addresses too.")
    ] = None,
) -> None:
    """Serve an agent in production."""
    flags = {name: value for name, value in locals().items() if name != "target"}

    from agentctl.cli.environment import enter_project_environment
    from agentctl.project import find_target
    from agentctl.settings import load_settings

    found = find_target(target)
    enter_project_environment(found.project)
    settings = load_settings(found, flags)
    if settings.workers > 1:
        from agentctl.workers import serve_with_workers

        serve_with_workers(found, settings)
    else:
        from agentctl.loader import load_server

        load_server(found).serve(settings)
