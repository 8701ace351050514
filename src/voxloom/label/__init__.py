"""Active learning: choosing what to label, and taking the labels back."""

from voxloom.lazy import exports

__getattr__, __all__ = exports(__name__, {"Session": "session.session", "Region": "session.records"})
