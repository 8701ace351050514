"""SARNet (Liu et al., 2022): registration that is guided by semantic classes."""
