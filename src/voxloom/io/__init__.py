"""Reading and writing files. Readers and writers convert conventions; nothing else does."""
