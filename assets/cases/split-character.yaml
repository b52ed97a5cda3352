# "can't decode byte 0xe7": sound Chinese, read by a decoder that is strict after each token.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompt: 请用中文回答：什么样的程序最优美？
force: Python 程序贵在简洁易读。
lanes:
  - {name: strict, streamer: strict}
  - {name: incremental, streamer: incremental}
