name: quick
summary: The ceilings, two ImageNet models on synthetic data, and convnet on Fashion-MNIST
seconds: 60

# A setting is a flag of its command, without the dashes. A list, such as [8, 16], is a sweep.
# Those under 'gpu' apply only on one.
cases:
  - probe: compute
    duration: 1.2
    # A GPU's clock and its counters need over a second of load.
    gpu: {precision: [fp32, fp16], duration: 3}

  - probe: memory
    duration: 1
    gpu: {duration: 3}

  - train: squeezenet1_1
    batch: 16
    duration: 5
    gpu: {batch: 128}
    small: {batch: 4, image-size: 96, duration: 1}

  - train: resnet50
    batch: 8
    duration: 14
    profile: yes
    gpu: {batch: 64, precision: [fp32, fp16], duration: 8}
    small: {batch: 4, image-size: 64, duration: 2}

  - train: convnet
    data: fashion-mnist
    target-accuracy: 0.9
    duration: 300
    small: {steps: 100}
