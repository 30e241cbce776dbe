# A model that is on no hub, given by the contents of its config.json.
apiVersion: gpuprofile.dev/v1alpha1
kind: GPUProfile
metadata:
  name: own-model
spec:
  model:
    config:
      model_type: llama
      num_hidden_layers: 28
      hidden_size: 3072
      intermediate_size: 8192
      num_attention_heads: 24
      num_key_value_heads: 8
      max_position_embeddings: 8192
      vocab_size: 64000
