# Llama's blocks, with each token routed to two of four experts.
defaults: [gpt2, _self_]

name: moe
backbone: mixtral
heads: 4
mlp_ratio: 2
activation: silu
options:
  num_local_experts: 4
  num_experts_per_tok: 2
  output_router_logits: true # turns on the load-balancing loss
  router_aux_loss_coef: 0.01
