# Six credit methods on the demo's job. These are 30 jobs, each as long as the demo.
name: errand-methods
job:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16}
  env: {name: errand}
  agent: {actions: choice, history: 0}
  rollout: {groups: 1, group_size: 16}
  train: {updates: 160, learning_rate: 3.0e-4, kl: 0, entropy: 0.5, checkpoint_every: 20}
  eval: {tasks: 128, every: 40}
seeds: [0, 1, 2, 3, 4]
arms:
  grpo: {credit: {method: grpo}}
  gigpo: {credit: {method: gigpo}}
  ecpo: {credit: {method: ecpo}}
  gepo: {credit: {method: gepo}}
  gated-bepo: {credit: {method: gated-bepo}}
  adaptive-bepo: {credit: {method: adaptive-bepo}}
