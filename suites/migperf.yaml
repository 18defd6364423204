name: migperf
summary: "MIGPerf: models on each MIG slice, MIG against MPS, and latency under load"

# The study's grid. A slice that does not exist is skipped, unless --reconfigure lets each case make
# its own. On a CPU, a tenant's cores stand in for its slice.
defaults:
  duration: 10
small:
  duration: 1
  image-size: 64
  size: tiny

cases:
  # Inference, by batch and by length
  - share: [resnet18, resnet50, resnet152, distilbert, bert-base, bert-large]
    tenants: 1
    batch: [1, 2, 4, 8, 16, 32, 64]
    seq: 64
    gpu: &every-slice
      slice: [1g, 2g, 3g, 4g, 7g, whole]
    small:
      batch: [1, 4]
