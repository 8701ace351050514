# The published objective of the layout generator, at a size for a CPU: an adversary and the two consistency losses,
# with no encoder and no redrawing.
#
#   voxloom train examples/adversarial_layout.yaml --data people/ --out runs/adversarial
preset: sgan-layout
steps: 4000
batch_size: 8
workers: 0
flip: true
average: 0.995
model:
  resolution: 32
  upsampler: [32, 24]
  field: {pose_size: 16, garment_size: 16, width: 48, layers: 4, octaves: 5, direction_octaves: 1, features: 24}
optimizer: {lr: 0.0005}
critic:
  widths: [16, 32, 48, 64]
  r1: 0.5
  r1_every: 4
  optimizer: {lr: 0.0005}
losses: {area_from: 2000}
every: {validate: 500, preview: 500, log: 50, save: 250}
