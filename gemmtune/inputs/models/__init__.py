"""The shapes that vLLM runs for a model, from its Hugging Face config."""
