name: horovod
summary: How ResNet, Inception and VGG scale with ranks, batch, bucket size and compression

# On one host the ranks split the cores, so give --threads to keep each rank the same size.
# Across hosts, add --hosts or --hostfile, and --ranks for other counts. In a Slurm allocation, add
# --ranks-per-node.
defaults:
  ranks: [1, 2, 4]
  batch: 32
  # The recipe of Horovod's benchmark scripts.
  optimizer: sgd
  lr: 0.01
  lr-scaling: linear
  duration: 30
small:
  ranks: [1, 2]
  threads: 1
  batch: 2
  image-size: 80
  lr: 0.001
  duration: 1.5
  tune: 0

cases:
  - probe: network
    ranks: 4
    duration: 10
    # A rank needs a GPU of its own, and many hosts have only two.
    gpu: {ranks: [2, 4]}
    small: {ranks: 2, duration: 1}

  - train: [resnet50, resnet101, inception_v3]
  # Without batch norm, one batch over and over diverges at that rate.
  - train: vgg16
    lr: 0.001

  - train: resnet50
    batch: [16, 64]
    small: {batch: 4}

  # 64 MiB was Horovod's threshold for fusing tensors, and 0 is no fusing.
  - train: resnet50
    ranks: [2, 4]
    bucket-size: [0, 1MiB, 64MiB]
    small: {ranks: 2}

  - train: resnet50
    ranks: [2, 4]
    compress: fp16
    small: {ranks: 2}
  - train: vgg16
    ranks: [2, 4]
    compress: fp16
    lr: 0.001
    small: {ranks: 2}

  # Your own ImageNet is used if --data-dir holds it.
  - train: resnet50
    data: imagenet
    classes: 1000
    look-alike: 5000
    small: {look-alike: 100}
