# Sokoban as text, small enough for a CPU. Needs no data.
name: sokoban-cpu
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16}
env:
  name: sokoban
  options: {size: 5, max_steps: 4}
agent: {actions: choice, history: 0, max_reply_tokens: 8}
rollout: {groups: 2, group_size: 8}
train: {updates: 40, learning_rate: 2.0e-4, kl: 0, entropy: 0.1}
eval: {tasks: 32, every: 20}
