# The resolved settings of a voxloom run, which rewrites this file.
task: shape-refine
data: ''
steps: 10
epochs: 0.0
batch_size: 1
accumulate: 1
seed: 0
init: ../hash
optimizer:
  name: adam
  lr: 0.01
  betas:
  - 0.9
  - 0.99
  alpha: 0.99
  momentum: 0.0
  eps: 1.0e-15
  weight_decay: 0.0
  clip: 0.0
  schedule: cosine
  warmup: 0.02
  decay: 0.1
  decay_steps: 0
  decay_epochs: 0.0
  final: 0.001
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
  validate: 400
  log: 20
  preview: 0
  save: 400
keep:
  last: 2
  every_steps: 0
  every_hours: 0.0
  all: false
best:
  metric: null
  mode: max
teacher: mesh
radius: null
stencil:
  samples: 32
  spread: gaussian
  mirrored: true
  even: true
  seed: 0
normal_weight: 0.016
resolution: 16
samples:
  points: 256
  pool: 512
  on_surface: 0.6
  jitter: 0.0
  near: 0.25
  noise: 0.01
  around: 0.07
  vertices_only: false
