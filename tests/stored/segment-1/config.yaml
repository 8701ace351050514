# The resolved settings of a voxloom run, which rewrites this file.
preset: minkunet-small
data: simulated:2
steps: 80
epochs: 0.0
batch_size: 1
accumulate: 1
seed: 0
init: null
optimizer:
  name: adamw
  lr: 0.03
  betas:
  - 0.9
  - 0.999
  alpha: 0.99
  momentum: 0.0
  eps: 1.0e-08
  weight_decay: 0.05
  clip: 5.0
  schedule: cosine
  warmup: 0.03
  decay: 0.1
  decay_steps: 0
  decay_epochs: 0.0
  final: 0.01
average: 0.0
precision: full
accelerator: auto
devices: 1
nodes: 1
workers: 0
cudnn_benchmark: true
pin_memory: true
max_bad_steps: 20
every:
  validate: 500
  log: 10
  preview: 500
  save: 100
keep:
  last: 2
  every_steps: 0
  every_hours: 0.0
  all: false
best:
  metric: miou
  mode: max
model:
  architecture: minkunet
  stem: 6
  encoder:
  - 2
  - 2
  - 2
  - 2
  decoder:
  - 2
  - 2
  - 2
  - 6
  blocks: 1
  dropout: 0.1
dataset:
  label_field: null
  classes: {}
  ignore:
  - 255
  holdout: 0.2
  columns: null
augment:
  rotate: true
  flip: true
  scale: 0.1
  tilt_degrees: 1.72
  elastic: null
  color: true
  field_noise: 0.2
  mix: 0.5
  paste: 0.5
voxel_size: 0.3
coarsening: 2.0
features: null
crop: 1500
balance: 0.3
lovasz: 1.0
