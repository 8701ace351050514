"""Stand-ins for other libraries, so that existing networks run on voxloom."""
