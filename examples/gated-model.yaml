# A gated model on H100 nodes, weekly, at three batch sizes. It needs a token:
#   kubectl -n gpuprofile create secret generic hf-token --from-literal=token=...
#   helm upgrade ... --set 'hub.tokenSecrets={hf-token}'
apiVersion: gpuprofile.dev/v1alpha1
kind: GPUProfile
metadata:
  name: llama-70b
spec:
  model:
    name: meta-llama/Llama-3.3-70B-Instruct
    tokenSecretRef: {name: hf-token}
  nodes:
    selector:
      matchLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  measurements:
    block: {batchSizes: [1, 8, 64], contextTokens: 4096}
  schedule: {every: 7d}
