model: team/model
revision: v2
adapter:
- team/one
- team/two
merge_adapter: true
tokenizer: team/words
dtype: bfloat16
quantization: nf4
attention: eager
device: cuda:1
use_cache: false
system: 'off'
prompt: '1.10'
template: default@0.8.3
max_new_tokens: 9
temperature: 0.7
top_p: 0.9
top_k: 0
repetition_penalty: 1.1
seed: 3
stop:
- "\n\n"
- 7
- '7'
streamer: per-token
mode: fast
reported:
  symptom: it hangs
  output: 程
  versions:
    transformers: '4.40'
  gpu: V100
  error: E
  dtype: float16
lanes:
- adapter: null
  template: raw
  batch_with:
  - Hello
  padding_side: right
  name: padded
- template: '{{ messages[0].content }}'
  force:
  - 1
  - 2
- messages:
  - role: user
    content: Hi
  - role: assistant
    content: null
    tool_calls:
    - function:
        name: f
        arguments: '{}'
  - role: tool
    content: '1'
  prefix: So
- endpoint: http://localhost:8000/v1
  api_key_env: MY_KEY
  stream: false
  timeout: 5.0
  name: served
