"""The `primlet` command. Nothing here is public but the command itself."""
