"""Drawing people with control of viewpoint, pose, clothes and texture (3D-SGAN)."""
