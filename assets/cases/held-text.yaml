# "It hangs at a backslash": the model is made to emit escaped JSON with no space in it.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompt: Give the router's settings as one JSON string.
force: 'Here they are: "{\"wan\":{\"proto\":\"dhcp\",\"mtu\":1492},\"lan\":{\"subnet\":\"10.0.4.0/24\",\"vlan\":null,\"dns\":[\"10.0.4.1\"]},\"ssh\":false}" as asked.'
lanes:
  - {name: TextStreamer, streamer: transformers}
  - {name: incremental, streamer: incremental}
