"""Deciding: is a problem sound, which implementation takes it, and with what plan. Nothing here needs a device."""
