"""The convention for arguments. A signature gives each one of the `roles`, and `convention` applies them."""
