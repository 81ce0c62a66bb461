"""One module for each subcommand. `main.COMMANDS` lists them."""
