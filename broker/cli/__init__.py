"""The commands that need the server. `gpubroker.cli` finds them through an entry point."""

import typer

from broker.cli import simulate, stack

commands = typer.Typer()
commands.add_typer(stack.commands)
commands.add_typer(simulate.commands)
