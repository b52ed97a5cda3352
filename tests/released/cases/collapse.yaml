# Read
#   - The OpenCompass config at line 7: model, max_new_tokens.
#   - Versions: torch 2.5.1+cu124, opencompass 0.4.0, transformers 4.47.1
#   - GPU: Tesla V100-PCIE-32GB
# In the quoted output
#   - error[collapsed-distribution] the prediction at line 22: The reply is nothing but "!", 80 times in a row. "!" is token 0 in some vocabularies, which is what argmax picks from NaN.
# Assumed
#   - `temperature` 0.0: OpenCompass is greedy unless `generation_kwargs` says otherwise.
#   - `dtype` float16: through 0.5.3, OpenCompass loads in float16 whatever the checkpoint's dtype.
#   - `padding_side` left: OpenCompass pads on the left.
#   - `streamer` incremental: the reply is decoded whole, so no streamer holds text back.
#   - `prompt` "A train covers 180 km in 2 hours. How fast does it go?": the prediction that the report quotes answers it.
#   - `batch_with` of 7: the batch size is 8, and stand-ins pad the prompt where the report lacks the others.
# Ignored
#   - run_cfg: no setting of a case matches.
# Still needed
#   - `model`: /data/checkpoints/qwen2.5-7b-sft seems to exist only on the reporter's disk. Ask for it, or name another.
# Replay
#   - With --replay, the case shows the quoted output's tokens, bytes and held text on a tokenizer alone, with no weights. It still needs `tokenizer`: name the base model's.
model: /data/checkpoints/qwen2.5-7b-sft
dtype: float16
prompt: A train covers 180 km in 2 hours. How fast does it go?
max_new_tokens: 1024
temperature: 0.0
batch_with:
- 'Stand-in 1: say in a few words what this is about. The river rose in the night, and by morning the lower road was closed to all traffic. The river rose in the night, and by morning the lower road was closed to all traffic. The river rose in the night, and by morning the lower road was closed to all traffic.'
- 'Stand-in 2: say in a few words what this is about.'
- 'Stand-in 3: say in a few words what this is about.'
- 'Stand-in 4: say in a few words what this is about.'
- 'Stand-in 5: say in a few words what this is about.'
- 'Stand-in 6: say in a few words what this is about.'
- 'Stand-in 7: say in a few words what this is about.'
padding_side: left
streamer: incremental
reported:
  symptom: After fine-tuning, every prediction under OpenCompass is a row of exclamation marks. The same checkpoint answers well in the script from its model card. From the predictions file …
  output: '!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!'
  versions:
    torch: 2.5.1+cu124
    opencompass: 0.4.0
    transformers: 4.47.1
  gpu: Tesla V100-PCIE-32GB
  model: /data/checkpoints/qwen2.5-7b-sft
  batch_size: 8
