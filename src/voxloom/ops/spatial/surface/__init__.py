"""The arithmetic of scan alignment on the CPU: cell centroids, normals, and the equations of generalised ICP."""
