"""The labelling editor: the viewer's page with questions and tools, and the routes between it and a session."""
