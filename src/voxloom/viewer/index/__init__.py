"""A level-of-detail index for each file, built in bounded memory and cached."""
