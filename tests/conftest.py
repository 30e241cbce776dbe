import os

# Tests reach only servers that they start. Some architectures would otherwise ask the Hub for kernels.
os.environ["HF_HUB_OFFLINE"] = "1"
