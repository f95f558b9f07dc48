"""The `stepcredit` command. Heavy packages are imported inside the commands that need them."""
