name: clusters
summary: MobileNetV2, VGG-16 and SqueezeNet with Adam by ranks and nodes, to compare two clusters

# Run it on each cluster with its own --out, in a Slurm allocation or with --hosts or --hostfile,
# and give both folders to `trainmark compare`. Cases that need more nodes than there are, are
# recorded as unsupported.
defaults:
  optimizer: adam
  batch: 32
  duration: 30
small:
  batch: 2
  image-size: 64
  threads: 1
  duration: 1.5
  tune: 0

cases:
  - probe: network
    nodes: [1, 2, 4]
    ranks-per-node: 2
    duration: 10
    small: {nodes: [1, 2], duration: 1}

  # Both clusters of the study had two accelerators in a node.
  - train: [mobilenet_v2, vgg16, squeezenet1_1]
    nodes: [1, 2, 4]
    ranks-per-node: [1, 2]
    small: {nodes: [1, 2]}
