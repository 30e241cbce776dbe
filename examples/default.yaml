# Every GPU node, once a day, with Llama-3.1-8B. Needs no internet and no token.
apiVersion: gpuprofile.dev/v1alpha1
kind: GPUProfile
metadata:
  name: default
spec: {}
