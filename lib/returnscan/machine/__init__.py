"""The machine that this process runs on: its device, the installed packages, files and other processes."""
