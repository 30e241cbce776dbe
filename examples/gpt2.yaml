# A model from the Hub, one node at a time. `make demo` applies this.
apiVersion: gpuprofile.dev/v1alpha1
kind: GPUProfile
metadata:
  name: gpt2
spec:
  model:
    name: openai-community/gpt2
  measurements:
    block: {prefillTokens: 256, contextTokens: 256}
    training: {sequenceLength: 256}
  schedule:
    maxConcurrent: 1
