"""Global registration that learns nothing: propose poses, refine them by GICP, and verify them."""
