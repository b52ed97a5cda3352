# One model under two system prompts. Both lanes are sound.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompt: Tell me something about large language models.
max_new_tokens: 64
temperature: 0
lanes:
  - {name: plain, system: You are a helpful assistant}
  - {name: ai, system: You are a helpful AI assistant}
