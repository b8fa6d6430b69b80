"""The subcommands of `returnscan`. Each module has `add_arguments(parser)` and `run(args)`."""
