# `make figures` has already timed this device on a denser grid.
shapes: [[256], [65536], [128, 8], [128, 512]]
