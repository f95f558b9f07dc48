# Search QA, small enough for a CPU. Run it from the repository's root, where its data is found.
name: search-qa-cpu
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16}
env:
  name: search-qa
  options:
    questions: examples/search-qa/questions.jsonl
    corpus: examples/search-qa/corpus.jsonl
    passages: 1
agent:
  actions: free
  parser: stepcredit.envs.parsers:parse_search
  history: 0
  max_steps: 2
  max_reply_tokens: 24
  # So small a model needs examples of the tags, and even then seldom keeps to them at first.
  prompt: |
    Question: What is the symbol of zinc?
    Reply: <search>zinc symbol</search>

    Question: What is the symbol of zinc?
    <information>Zinc has the symbol Zn.</information>
    Reply: <answer>Zn</answer>

    Question: {{ task }}
    {% if observation.startswith("<information>") %}
    {{ observation }}
    {% endif %}
    Reply:
credit: {method: gated-bepo, invalid_penalty: 0.1}
rollout: {groups: 2, group_size: 8}
train: {updates: 40, learning_rate: 2.0e-4, kl: 0}
eval: {tasks: all, every: 20, temperature: 0}
