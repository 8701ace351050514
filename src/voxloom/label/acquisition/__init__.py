"""Which regions are worth labelling: supervoxels, their acquisition scores, and the selection under a budget."""
