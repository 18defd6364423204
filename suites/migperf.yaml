name: migperf
summary: The MIGPerf study's models on each slice of a GPU, MIG against MPS, and latency under load

# These sizes suit a GPU, where they take hours. A case is skipped if its slices do not exist, unless
# --reconfigure lets it make them. On a CPU, separate cores stand against shared ones.
defaults:
  duration: 10
  tune: 5
small:
  duration: 1
  tune: 0

cases:
  # Each slice alone, by batch and by length. "whole" is the GPU with MIG off.
  - share: resnet50
    tenants: 1
    batch: [1, 2, 4, 8, 16, 32, 64]
    gpu: &every-slice {slice: [1g, 2g, 3g, 4g, 7g, whole]}
    small: {batch: [1, 4, 16], image-size: 64}
  - share: vit_b_16
    tenants: 1
    batch: [1, 2, 4, 8, 16, 32, 64]
    gpu: *every-slice
    small: {batch: [1, 4], image-size: 32}
  - share: bert-base
    tenants: 1
    seq: 64
    batch: [1, 2, 4, 8, 16, 32, 64]
    gpu: *every-slice
    small: {size: tiny, batch: [1, 4, 32]}
  - share: bert-base
    tenants: 1
    batch: 32
    seq: [32, 128, 256]
    gpu: *every-slice
    small: {size: tiny, seq: 32}
  - share: resnet50
    task: train
    tenants: 1
    batch: [16, 32, 64, 128, 256, 512]
    gpu: *every-slice
    small: {batch: [4, 16], image-size: 64}
  - share: bert-base
    task: train
    tenants: 1
    seq: 64
    batch: [16, 32, 64, 128, 256, 512]
    gpu: *every-slice
    small: {size: tiny, batch: [4, 16]}
  - share: bert-base
    task: train
    tenants: 1
    batch: 128
    seq: [32, 128, 256]
    gpu: *every-slice
    small: {size: tiny, batch: 16, seq: 32}

  # MIG against MPS: by batch, by size of model, and by each tenant's rate of requests
  - share: resnet50
    tenants: 2
    batch: [1, 2, 4, 8, 16, 32, 64]
    mode: [cores, timeslice]
    gpu: {tenants: [2, 4, 7], mode: [mig, mps]}
    small: {batch: [1, 4], image-size: 64}
  - share: [resnet18, resnet34, resnet101, resnet152]
    tenants: 2
    batch: 8
    mode: [cores, timeslice]
    gpu: &four {tenants: 4, mode: [mig, mps]}
    small: {batch: 1, image-size: 64}
  - share: [distilbert, bert-base, roberta-base, bert-large]
    tenants: 2
    batch: 8
    seq: 64
    mode: [cores, timeslice]
    gpu: *four
    small: {size: tiny}
  - share: resnet50
    tenants: 2
    max-batch: 1
    duration: 30
    rate: [1, 2, 4]
    mode: [cores, timeslice]
    gpu: {tenants: 4, mode: [mig, mps], rate: [25, 50, 75, 100, 125, 150, 200]}
    small: {rate: [10, 20, 40], image-size: 32, duration: 2}
