"""The `cabine` command: the product's subcommands, and the sandbox's."""

from cabine.cli import main
from cabine.sandbox import cli as sandbox_cli

__all__ = ["main"]

for command in sandbox_cli.COMMANDS:
    main.add_command(command)

if __name__ == "__main__":
    main()
