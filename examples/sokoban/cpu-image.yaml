# Sokoban as images, small enough for a CPU. Needs the vision extra, and no data.
name: sokoban-image-cpu
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  lora_rank: 16
  image_kwargs: {do_image_splitting: false}  # One tile of 64 tokens is plenty for 96 × 96 pixels.
env:
  name: sokoban
  options: {render: image, size: 5, max_steps: 3}
agent: {actions: choice, history: 0, max_reply_tokens: 8}
rollout: {groups: 1, group_size: 8}
train: {updates: 20, learning_rate: 2.0e-4, kl: 0, entropy: 0.1}
eval: {tasks: 8, every: 10}
