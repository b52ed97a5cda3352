"""Hold a lane against its reference, stage by stage: prompt text, tokens, config, weights, engine, sampler."""
