# WebShop, small enough for a CPU. Needs the webshop extra and: stepcredit env data webshop
name: webshop-cpu
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16}
env:
  name: webshop
  options: {data: data/webshop, state: exact, fix_option_match: true}
agent: {actions: choice, history: 0, max_steps: 6, max_prompt_tokens: 4096, max_reply_tokens: 160}
rollout: {groups: 1, group_size: 8}
train: {updates: 20, learning_rate: 2.0e-4, kl: 0, entropy: 0.1}
eval: {tasks: 8, every: 10, metric: score}
