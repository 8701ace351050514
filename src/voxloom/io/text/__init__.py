"""Files that people type: tables, poses, JSON and YAML."""
