# The fields of each model's published config.json that decide its shapes and kernels.
gpt2:
  model_type: gpt2
  n_layer: 12
  n_embd: 768
  n_head: 12
  n_positions: 1024
  vocab_size: 50257
llama-3.2-1b: &llama
  model_type: llama
  num_hidden_layers: 16
  hidden_size: 2048
  intermediate_size: 8192
  num_attention_heads: 32
  num_key_value_heads: 8
  max_position_embeddings: 131072
  vocab_size: 128256
  tie_word_embeddings: true
  rope_parameters: &llama-rope
    rope_type: llama3
    rope_theta: 500000.0
    factor: 32.0
    low_freq_factor: 1.0
    high_freq_factor: 4.0
    original_max_position_embeddings: 8192
llama-3.1-8b: &llama-3-1
  <<: *llama
  num_hidden_layers: 32
  hidden_size: 4096
  intermediate_size: 14336
  tie_word_embeddings: false
  rope_parameters: {<<: *llama-rope, factor: 8.0}
llama-3.1-70b:
  <<: *llama-3-1
  num_hidden_layers: 80
  hidden_size: 8192
  intermediate_size: 28672
  num_attention_heads: 64
llama-3.1-405b:
  <<: *llama-3-1
  num_hidden_layers: 126
  hidden_size: 16384
  intermediate_size: 53248
  num_attention_heads: 128
mistral-7b: &mistral
  model_type: mistral
  num_hidden_layers: 32
  hidden_size: 4096
  intermediate_size: 14336
  num_attention_heads: 32
  num_key_value_heads: 8
  sliding_window: 4096
  max_position_embeddings: 32768
  vocab_size: 32000
mixtral-8x7b:
  <<: *mistral
  model_type: mixtral
  sliding_window: null
  num_local_experts: 8
  num_experts_per_tok: 2
qwen3-8b: &qwen3
  model_type: qwen3
  num_hidden_layers: 36
  hidden_size: 4096
  intermediate_size: 12288
  num_attention_heads: 32
  num_key_value_heads: 8
  head_dim: 128
  max_position_embeddings: 40960
  vocab_size: 151936
  rope_parameters: {rope_type: default, rope_theta: 1000000.0}
qwen3-30b-a3b:
  <<: *qwen3
  model_type: qwen3_moe
  num_hidden_layers: 48
  hidden_size: 2048
  intermediate_size: 6144
  num_key_value_heads: 4
  num_experts: 128
  num_experts_per_tok: 8
  moe_intermediate_size: 768
  norm_topk_prob: true
gemma-3-27b:
  model_type: gemma3_text
  num_hidden_layers: 62
  hidden_size: 5376
  intermediate_size: 21504
  num_attention_heads: 32
  num_key_value_heads: 16
  head_dim: 128
  query_pre_attn_scalar: 168
  sliding_window: 1024
  max_position_embeddings: 131072
  vocab_size: 262144
  rope_scaling: {rope_type: linear, factor: 8.0}
gpt-oss-20b:
  model_type: gpt_oss
  num_hidden_layers: 24
  hidden_size: 2880
  intermediate_size: 2880
  num_attention_heads: 64
  num_key_value_heads: 8
  head_dim: 64
  sliding_window: 128
  num_local_experts: 32
  num_experts_per_tok: 4
  max_position_embeddings: 131072
  vocab_size: 201088
deepseek-v3:
  model_type: deepseek_v3
  num_hidden_layers: 61
  first_k_dense_replace: 3
  hidden_size: 7168
  intermediate_size: 18432
  num_attention_heads: 128
  num_key_value_heads: 128
  q_lora_rank: 1536
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  n_routed_experts: 256
  n_shared_experts: 1
  num_experts_per_tok: 8
  n_group: 8
  topk_group: 4
  moe_intermediate_size: 2048
  max_position_embeddings: 163840
  vocab_size: 129280
  rope_parameters:
    rope_type: yarn
    rope_theta: 10000.0
    factor: 40.0
    mscale: 1.0
    mscale_all_dim: 1.0
    original_max_position_embeddings: 4096
