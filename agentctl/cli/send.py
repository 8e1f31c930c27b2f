import typer


def register(app: typer.Typer, arguments: list[str]) -> None:
    pass
