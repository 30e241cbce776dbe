"""A step that saves a model with random weights, for the benchmark of the estimate. Takes a config and a folder."""

import sys

from transformers import AutoConfig, AutoModelForCausalLM

if __name__ == "__main__":
    config, folder = sys.argv[1:]
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(config)).save_pretrained(folder)
