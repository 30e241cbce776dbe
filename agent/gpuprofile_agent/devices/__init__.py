"""What differs between CUDA, Apple GPUs and CPUs."""
