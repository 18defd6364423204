name: accept
summary: Every node by itself, then every link, then all together, for 'trainmark check'
seconds: 900

# In a batch script:
#   trainmark run accept --out accepted
#   trainmark check accepted --expect "$SLURM_JOB_NODELIST" --bad-hosts bad-hosts
cases:
  # GPUs take their turns, so each soaks for less.
  - probe: compute
    on: every-node
    soak: 300
    gpu: {device: "cuda:all", precision: fp16, soak: 60}
    small: {duration: 1, soak: 1}

  - probe: memory
    on: every-node
    gpu: {device: "cuda:all"}
    small: {duration: 0.5}

  - probe: bus
    on: every-node
    small: {duration: 1, max-size: 16MiB}

  - probe: storage
    on: every-node
    path: /tmp
    small: {duration: 1, file-size: 32MiB}

  - train: resnet50
    on: every-node
    batch: 16
    duration: 60
    gpu: {device: "cuda:all", batch: 128, precision: fp16, duration: 30}
    small: {batch: 2, image-size: 32, duration: 1, tune: 0}

  - probe: network
    on: all-nodes
    pairs: yes
    gpu: {device: "cuda:all"}
    small: {duration: 1, max-size: 1MiB}

  - train: resnet50
    on: all-nodes
    batch: 16
    duration: 60
    gpu: {device: "cuda:all", batch: 128, precision: fp16, duration: 30}
    small: {batch: 2, image-size: 32, duration: 1, tune: 0}
