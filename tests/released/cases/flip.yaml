# Read
#   - The curl command at line 7, as lane "request 1": model, system, prompt, max_new_tokens, temperature, endpoint.
#   - The part of a request at line 25, as lane "request 2": model, system, prompt, max_new_tokens, temperature, endpoint.
#   - Versions: vllm 0.6.3
#   - GPU: A10
# In the quoted output
#   - error[collapsed-distribution] the server's answer at line 29: The reply is nothing but "!", 64 times in a row. "!" is token 0 in some vocabularies, which is what argmax picks from NaN.
#   - No fault shows in the text of the server's answer at line 19.
# Assumed
#   - The part of a request at line 25 is not whole, so the rest comes from the request before it.
# Ignored
#   - Keys and passwords: they are dropped.
# Still needed
#   - A key, if the server asks for one: the report's keys were dropped. Type yours in the page, or name the variable that holds it in the case.
# Replay
#   - With --replay, the case shows the quoted output's tokens, bytes and held text on a tokenizer alone, with no weights.
model: Qwen/Qwen2.5-32B-Instruct-GPTQ-Int4
prompt: Name three rivers in Europe.
max_new_tokens: 64
temperature: 0.0
endpoint: http://localhost:8000/v1
lanes:
- name: request 1
  system: You are a helpful AI assistant
  reported:
    output: The Danube, the Rhine and the Loire.
- name: request 2
  system: You are a helpful assistant
reported:
  symptom: One word in the system prompt decides whether our GPTQ model answers or prints "!" until it hits the limit. We serve it with vLLM 0.6.3 on an A10. Change this one line, and it breaks …
  output: '!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!'
  versions:
    vllm: 0.6.3
  gpu: A10
