"""Make and label the dumps. Only this package needs PyTorch, transformers and msprobe."""
