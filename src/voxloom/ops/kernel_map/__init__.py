"""Kernel maps: which input cell meets which output cell under each offset of a kernel."""
