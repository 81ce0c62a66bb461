"""From command lines, batch files and verbose logs to cases."""
