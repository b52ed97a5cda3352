# Read
#   - The LLaMA-Factory YAML at line 17: model, adapter, template, max_new_tokens.
#   - Versions: llamafactory 0.8.3, torch 2.3.0+cu121, transformers 4.41.2, peft 0.11.1
#   - GPU: NVIDIA GeForce RTX 4090
# In the quoted output
#   - No fault shows in the text of the quoted output at line 27.
# Assumed
#   - `temperature` 0.95, `top_p` 0.7, `top_k` 50, `repetition_penalty` 1.0: LLaMA-Factory's default.
#   - `merge_adapter` true: LLaMA-Factory merges adapters unless the model is quantized.
#   - `dtype` auto: LLaMA-Factory keeps a checkpoint's bfloat16, and on a GPU loads others in float16.
#   - `streamer` transformers: LLaMA-Factory's chat shows text through TextIteratorStreamer.
#   - `prompt` "Turn order 1042 into a webhook payload.": the report labels it so.
#   - `model` mistralai/Mistral-7B-v0.3 is taken for a Hub id, unchecked. It may be a folder on the reporter's disk.
# Ignored
#   - Lines that are commented out: adapter_name_or_path.
#   - This LLaMA-Factory release hides NaN logits from its sampler. A lane shows them.
# Still needed
#   - `adapter`: saves/orders/checkpoint-1200 seems to exist only on the reporter's disk. Ask for it, or name another.
# Replay
#   - With --replay, the case shows the quoted output's tokens, bytes and held text on a tokenizer alone, with no weights.
model: mistralai/Mistral-7B-v0.3
adapter: saves/orders/checkpoint-1200
merge_adapter: true
dtype: auto
prompt: Turn order 1042 into a webhook payload.
template: default@0.8.3
max_new_tokens: 4096
temperature: 0.95
top_p: 0.7
top_k: 50
repetition_penalty: 1.0
streamer: transformers
reported:
  symptom: My fine-tuned Mistral writes escaped JSON. In `llamafactory-cli chat` the answer freezes at a backslash for minutes, and then the rest arrives at once. The GPU is busy all the while.
  output: 'Here it is: {"payload":"{\"order\":1042,\"lines\":[{\"sku\":\"MUG-01\",\"count\":2,\"price\":8.5},{\"sku\":\"TEA-17\",\"count\":1,\"price\":4.2}],\"ship\":{\"city\":\"Ghent\",\"zip\":\"9000\",\"express\":false},\"paid\":true,\"coupon\":null}"}'
  versions:
    llamafactory: 0.8.3
    torch: 2.3.0+cu121
    transformers: 4.41.2
    peft: 0.11.1
  gpu: NVIDIA GeForce RTX 4090
  adapter: saves/orders/checkpoint-1200
