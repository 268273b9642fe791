"""Whether AMD has validated a stack of GPU, ROCm, PyTorch, Ray and Python."""
