name: frameworks
summary: The same models in trainmark's own engine, PyTorch, Horovod, TensorFlow and JAX
seconds: 1500

# --python names the interpreters, as in --python pytorch=PATH,jax=PATH. A framework that is not
# installed is recorded as unsupported.
defaults:
  duration: 20
small:
  duration: 2
  batch: 4
  tune: 0.5

cases:
  - train: [resnet50, vgg16, mobilenet_v2]
    framework: [native, pytorch, horovod, tensorflow, jax]
    profile: yes
    gpu: {batch: 64}
    small: {image-size: 64}
  - train: bert-base
    framework: [native, pytorch, horovod, tensorflow, jax]
    profile: yes
    gpu: {batch: 32}
    small: {size: tiny, batch: 8}

  # What tuning and compiling are worth.
  - train: resnet50
    framework: pytorch
    untuned: yes
    gpu: {batch: 64}
    small: {image-size: 64}
  - train: bert-base
    framework: pytorch
    compile: yes
    gpu: {batch: 32}
    small: {size: tiny, batch: 8}

  - infer: resnet50
    framework: [native, pytorch, tensorflow, jax]
    duration: 10
    gpu: {batch: 64}
    small: {image-size: 64}
