import click


@click.command("far-end", hidden=True)
@click.pass_context
def command(ctx: click.Context) -> int:
    """What --via runs on the login host."""
    from rayrig._remote import server

    return server.serve(ctx.obj)
