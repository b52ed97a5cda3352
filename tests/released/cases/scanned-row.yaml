model: HuggingFaceTB/SmolLM2-135M-Instruct
temperature: 0
prompt: What is 18 times 5?
reported:
  symptom: The reply is nothing but "!", 64 times in a row. "!" is token 0 in some vocabularies, which is what argmax picks from NaN.
  output: '!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!'
