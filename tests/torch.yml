# PyTorch for `./dev test --long`, which creates it in .dev/torch.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - numpy=2
  - libprotobuf=7.35.1 # conda's PyTorch makes its own global, so it must be Ferrule's
  - pytorch-cpu>=2.10
  - torchvision=*=cpu*
  - pip
  - pip:
      - onnx
      - onnxruntime
      - onnxscript
      - pytest>=9,<10
      - timm
      - transformers
      - triton>=3.3
