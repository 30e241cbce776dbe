"""A step that prints the cards and the CUDA versions.

It also imports what the workers will, so that the default profile's time does not include compiling those modules.
"""

import sys
from importlib import import_module

NO_GPU_EXIT_CODE = 3


def main(device: str) -> None:
    import torch  # the check itself imports this module, and must survive a torch that cannot be imported

    print(f"torch {torch.__version__}, built for CUDA {torch.version.cuda}")
    if device == "cpu":
        print(f"{torch.cpu.get_capabilities().get('cpu_name')}, {torch.get_num_threads()} threads")
    elif not torch.cuda.is_available():
        print("torch finds no CUDA device. To run the check on the CPU, add DEVICE=cpu.")
        sys.exit(NO_GPU_EXIT_CODE)
    else:
        for index in range(torch.cuda.device_count()):
            print(f"cuda:{index}: {torch.cuda.get_device_properties(index)}")
        print(f"cuDNN {torch.backends.cudnn.version()}")
    sys.modules["kernels"] = None  # type: ignore[assignment]  # as in a worker, where it would ask the Hub
    for module in ("gpuprofile_cli.main", "transformers.models.llama.modeling_llama"):
        import_module(module)


if __name__ == "__main__":
    main(sys.argv[1])
