# One tuning budget for any credit method: two entropy weights, on a seed that errand.yaml does not use.
# Name the method with --set credit.method=NAME. See docs/concepts/choosing-a-method.md.
name: errand-tuning
job:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16}
  env: {name: errand}
  agent: {actions: choice, history: 0}
  rollout: {groups: 1, group_size: 16}
  train: {updates: 120, kl: 0, checkpoint_every: 20}
  eval: {tasks: 128, every: 0}
seeds: [100]
arms:
  demo: {train: {learning_rate: 3.0e-4, entropy: 0.5}}
  less-entropy: {train: {learning_rate: 3.0e-4, entropy: 0.1}}
