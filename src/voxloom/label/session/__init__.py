"""A labelling session: it asks about one region at a time, learns from each answer, and keeps it on disk."""
