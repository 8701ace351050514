# The resolved settings of a voxloom run, which rewrites this file.
task: shape-evolve
data: ''
steps: 5
epochs: 0.0
batch_size: 1
accumulate: 1
seed: 0
init: ../hash
optimizer:
  name: adam
  lr: 0.02
  betas:
  - 0.8
  - 0.99
  alpha: 0.99
  momentum: 0.0
  eps: 1.0e-15
  weight_decay: 0.0
  clip: 0.0
  schedule: cosine
  warmup: 0.05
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
  validate: 0
  log: 20
  preview: 0
  save: 0
keep:
  last: 2
  every_steps: 0
  every_hours: 0.0
  all: false
best:
  metric: null
  mode: max
flow: null
time: null
distance: 0.05
velocity: null
radius: null
detail: null
rounds: 1
resolution: 12
up: y
samples:
  points: 256
  pool: 128
  on_surface: 0.3
  jitter: 0.002
  near: 0.375
  noise: 0.01
  around: 0.2
  vertices_only: false
