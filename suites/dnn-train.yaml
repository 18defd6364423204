name: dnn-train
summary: The eight models of the DNN-Train study by batch size, and whether its observations hold here
seconds: 1800

# These sizes suit a GPU. On a CPU they take hours, and --small takes minutes.
defaults:
  duration: 20
  profile: yes
small:
  duration: 6
  tune: 0.5

cases:
  - train: resnet50
    batch: [4, 8, 16, 32, 64]
    small: {batch: [2, 8, 16], image-size: 64}
  - train: inception_v3
    batch: [4, 8, 16, 32, 64]
    small: {batch: [2, 8, 16], image-size: 75}
  - train: seq2seq
    batch: [4, 16, 32, 64, 128]
    small: {size: tiny, batch: [4, 32, 64]}
  # The study counts tokens: these are 64 to 4,096.
  - train: transformer
    batch: [2, 8, 32, 64, 128]
    small: {size: tiny, batch: [4, 32, 64]}
  - train: deepspeech2
    seq: 800
    batch: [1, 2, 4, 8]
    small: {size: tiny, seq: 100, batch: [1, 4, 8]}
  - train: faster_rcnn
    batch: [1, 2, 4]
    small: {size: tiny}
  - train: wgan_gp
    batch: [4, 8, 16, 32, 64]
    small: {size: tiny, batch: [2, 8, 16]}
  - train: a3c
    batch: [8, 16, 32, 64, 128]
    small: {batch: [8, 32, 64]}
