# ALFWorld, small enough for a CPU. Needs the alfworld extra and: stepcredit env data alfworld
name: alfworld-cpu
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16}
env:
  name: alfworld
  options: {data: data/alfworld, state: exact, task_types: [pick_and_place_simple]}
agent: {actions: choice, history: 1, max_steps: 12, max_reply_tokens: 32}
rollout: {groups: 1, group_size: 4, max_concurrent_episodes: 4}
train: {updates: 20, learning_rate: 2.0e-4, kl: 0, entropy: 0.1}
eval: {tasks: 4, every: 10, splits: [valid_seen, valid_unseen]}
