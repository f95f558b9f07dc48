# GEM's Sokoban on a CPU. Run it from this folder: stepcredit train job.yaml
name: gem-sokoban
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16}
env:
  name: gem_env:Gem
  options: {id: "game:Sokoban-v0-easy", actions: [up, down, left, right]}
# A larger model can reason before it moves: {actions: free, parser: "gem_env:parse"}
agent: {actions: choice, history: 0}
rollout: {groups: 1, group_size: 8, max_concurrent_episodes: 8}
train: {updates: 50, learning_rate: 2.0e-4, kl: 0, entropy: 0.1}
eval: {tasks: 16, every: 25}
