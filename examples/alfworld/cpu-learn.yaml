name: alfworld-cpu-learn
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16}
env:
  name: alfworld
  options: {data: data/alfworld, train_split: valid_train, state: exact, holdout: 40}
agent:
  actions: raw
  history: all
  max_steps: 30
  max_prompt_tokens: 4096
  max_reply_tokens: 24
  # On a CPU every token costs time, so this halves the game's text. A list of things keeps the
  # first of each kind, and an answer that only repeats the command becomes "Done."
  prompt: |
    {% if "you see a " in observation %}
    {% for thing in observation.split("you see a ")[1].split(".")[0].replace("and a ", "a ").split(", a ") %}
    {% if loop.changed(thing.split()[0]) %} {{ thing }}{% endif %}
    {% endfor %}
    {% elif "you see nothing" in observation %}Empty.
    {% elif "is closed" in observation %}Closed.
    {% elif observation.startswith("You ") and not observation.startswith("You are") %}Done.
    {% else %}{{ observation }}
    {% endif %}
    {% if first %}

    Task: {{ task }}
    {% endif %}
warm_start: {expert_tasks: 40, epochs: 3, batch_episodes: 1, learning_rate: 1.0e-3, warmup_batches: 5}
credit: {method: gated-bepo}
rollout: {groups: 2, group_size: 6, max_concurrent_episodes: 16}
train: {updates: 0, learning_rate: 1.0e-4, kl: 0, entropy: 0}
eval: {tasks: all, every: 0, splits: [valid_seen]}
resources: {cache_mb: 2048}
