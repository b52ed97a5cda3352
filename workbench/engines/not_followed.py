"""What a lane turns off in a checkpoint's generation config."""

# What a checkpoint can ask for that is not one token at a time, and the value that turns it off.
NOT_FOLLOWED = {
    "num_beams": 1,
    "num_return_sequences": 1,
    "max_time": None,
    "penalty_alpha": None,
    "dola_layers": None,
    "prompt_lookup_num_tokens": None,
    "token_healing": False,
}
