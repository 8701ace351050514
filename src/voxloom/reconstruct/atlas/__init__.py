"""Atlas (Murez et al., 2020): a network that predicts a TSDF from posed colour images."""
