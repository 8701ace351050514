"""Folders of posed images. Each layout lists its files, and `Scene` decodes them on demand."""
