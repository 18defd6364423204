name: datasets
summary: Whether storage or the bus limits training on CIFAR, Tiny Images, CelebA and ImageNet
seconds: 420

# Your own copies are used if --data-dir holds them as cifar10, tiny-images, celeba and imagenet.
# For each that is missing, a look-alike of that many samples is generated in --scratch.
defaults:
  duration: 12
small:
  duration: 1.5
  tune: 0

cases:
  # Without a GPU this case is unsupported, and the others go on.
  - probe: bus
    duration: 8
    small: {max-size: 16MiB}

  - train: resnet20
    batch: 128
  - train: resnet20
    data: cifar10
    batch: 128
    cache: [warm, cold]
    look-alike: 50000
    small: {look-alike: 1000}
  - train: resnet20
    data: tiny-images
    batch: 128
    cache: [warm, cold]
    look-alike: 200000
    small: {look-alike: 2000}

  - train: resnet18
    image-size: 64
    classes: 40
    batch: 64
    gpu: {batch: 256}
    small: {batch: 16}
  - train: resnet18
    data: celeba
    image-size: 64
    batch: 64
    gpu: {batch: 256}
    cache: [warm, cold]
    look-alike: 20000
    small: {look-alike: 400, batch: 16}

  - train: resnet50
    batch: 16
    gpu: {batch: 64}
    duration: 20
    small: {batch: 2, image-size: 96}
  - train: resnet50
    data: imagenet
    classes: 1000
    batch: 16
    gpu: {batch: 64}
    duration: 20
    cache: [warm, cold]
    shards: [0, 5000]
    look-alike: 5000
    small: {look-alike: 100, shards: [0, 100], batch: 2, image-size: 96}

  # The pipelines alone show what a faster device could ask for.
  - data: speed
    path: cifar10
    cache: [warm, cold]
    look-alike: 50000
    duration: 6
    small: {look-alike: 1000}
  - data: speed
    path: tiny-images
    cache: [warm, cold]
    look-alike: 200000
    duration: 6
    small: {look-alike: 2000}
  - data: speed
    path: celeba
    image-size: 64
    cache: [warm, cold]
    shards: [0, 20000]
    look-alike: 20000
    duration: 6
    small: {look-alike: 400, shards: [0, 400]}
  - data: speed
    path: imagenet
    cache: [warm, cold]
    shards: [0, 5000]
    look-alike: 5000
    duration: 6
    small: {look-alike: 100, shards: [0, 100]}
