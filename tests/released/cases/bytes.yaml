# Read
#   - Versions: python 3.10.12, qwen-cpp 0.1.3
#   - An error at line 11: UnicodeDecodeError: 'utf-8' codec can't decode byte 0xe7 in position 1: unexpected end of data
# What the error means
#   - The app decodes bytes as strict UTF-8 before a character is whole. Tokenizers split characters over tokens, so the model is likely sound and the decoder must wait for the rest.
# Assumed
#   - `prompt` "请用一句话解释什么是 Python 程序": the report quotes it where it speaks of asking.
#   - `model` Qwen/Qwen2.5-0.5B-Instruct: the report mentions it.
#   - `streamer` strict: it matches the error.
#   - `model` Qwen/Qwen2.5-0.5B-Instruct is taken for a Hub id, unchecked. It may be a folder on the reporter's disk.
model: Qwen/Qwen2.5-0.5B-Instruct
prompt: 请用一句话解释什么是 Python 程序
streamer: strict
reported:
  symptom: 用 qwen.cpp 的 Python 绑定流式输出，英文正常，中文几乎每次都崩溃。模型是从 Qwen/Qwen2.5-0.5B-Instruct 转换的。 我输入“请用一句话解释什么是 Python 程序”，输出几个字以后就报错 … 环境：Python 3.10.12，qwen-cpp 0.1.3
  versions:
    python: 3.10.12
    qwen-cpp: 0.1.3
  error: 'UnicodeDecodeError: ''utf-8'' codec can''t decode byte 0xe7 in position 1: unexpected end of data'
