# For a cluster with no GPUs: each node's CPU is measured as one device.
apiVersion: gpuprofile.dev/v1alpha1
kind: GPUProfile
metadata:
  name: cpu
spec:
  model: {preset: gpt2}
  device: {type: cpu}
  schedule: {every: never, maxConcurrent: 1}
