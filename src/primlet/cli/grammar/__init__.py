"""The words of benchdnn and the fields of verbose lines, whatever the primitive."""
